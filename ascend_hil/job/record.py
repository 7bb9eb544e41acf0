"""A job, what was seen of it, and what the audit says of each stage.

Any of a job's processes writes an event as a file, and the launch gathers them in a `Record`.
"""

import json
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ascend_hil.evidence import Measure
from ascend_hil.files import write_whole
from ascend_hil.integrity.observer import Row
from ascend_hil.models.tiny import TinyModel
from ascend_hil.models.toy import Model
from ascend_hil.ranks.failures import Raised
from ascend_hil.training.setups import ROLLOUT
from ascend_hil.training.trace import Tensors

FOLDER_VARIABLE = "ASCEND_HIL_JOB_EVENTS"
Tokens = tuple[int, ...]
DENSE = TinyModel(layers=2, attention_interval=2)
ONE_STEP_OFF = "verl.experimental.one_step_off_policy.main_ppo"
FULLY_ASYNC = "verl.experimental.fully_async_policy.fully_async_main"
FEW_PROCESSES = [
    f"{ROLLOUT}.agent.num_workers=1",
    "reward.num_workers=1",
    "data.dataloader_num_workers=0",
    "data.seed=0",
]
FUNCTION_TOOL = f"{ROLLOUT}.multi_turn.function_tool_path='{Path(__file__).with_name('tools.py')}'"
CLASS_TOOL = f"{ROLLOUT}.multi_turn.tool_config_path='{Path(__file__).with_name('tools.yaml')}'"
# The errors of known defects, which an audit can make too. Agreement then tells that defect from any other.
COUNTS_REJECTED, REJECTS_NOTHING = "rejected tokens count", "nothing is rejected"
DROPS_EMPTY, NO_PENALTY = "an empty response is dropped", "the penalty is 1"
FORGETS_KL, IGNORES_TEMPERATURE = "the KL coefficient starts anew", "the engine's log-probs ignore the temperature"
LOGS_LATE, IGNORES_OLDER_KEYS = "an update is logged with the next step", "the older reward keys do nothing"
_Kind = TypeVar("_Kind")
EXACT = 1e-4  # for arithmetic in fp32 on values near 1


@dataclass(frozen=True)
class Job:
    options: tuple[str, ...]  # Hydra's overrides, but for the paths and Ray's
    devices: int = 1
    model: Model = DENSE
    trainer: str = "ppo"  # or sft
    entry: str = ""  # the module whose `main` starts it, in place of the usual one
    entry_root: Path | None = None  # where that is found, if not on the path
    prompts: int = 8  # in its data
    pictures: bool = False
    stops: tuple[int, ...] = ()  # after each of these steps it ends, and starts again from its checkpoint
    guarded: bool = False  # by the module that users load into a live job
    exact_gelu: bool = False  # in the vision tower, so that a known defect of A2 and A3 hides no other

    @property
    def overrides(self) -> list[str]:
        return list(self.options)


@dataclass(frozen=True)
class Start:
    """A start of the trainer. A job that stops and resumes has several."""

    config: dict[str, Any]


@dataclass(frozen=True)
class Stage:
    name: str


@dataclass(frozen=True)
class GenerationRequest:
    version: int  # the number of steps that the engine's weights were trained for
    prompt: Tokens
    sampling: dict[str, Any]
    tokens: Tokens
    log_probs: tuple[float, ...]


@dataclass(frozen=True)
class JobStep:
    number: int
    rows: list[Row]


@dataclass(frozen=True)
class Update:
    """One rank's view of one optimizer step. Tensors are whole, and have their names in transformers."""

    role: str  # actor or critic
    rank: int
    outputs: list[tuple[Tokens, dict[str, np.ndarray]]]  # for each sequence, the model's outputs at each token
    before: Tensors | None  # only for a process's first update
    gradients: Tensors
    after: Tensors
    rounded: bool  # the weights that it trains are shown in bf16


@dataclass(frozen=True)
class Sync:
    replica: int
    version: int
    weights: Tensors  # as the engine then holds them


@dataclass(frozen=True)
class LeftOut:
    """Options that Megatron did not get."""

    names: frozenset[str]


@dataclass(frozen=True)
class Record:
    events: list[Any]  # in their order. An exception in any process is a `Raised`
    metrics: dict[int, dict[str, Any]]  # verl's own, by step
    files: dict[str, bytes]  # its dumps and saved models, by path. The rest of a checkpoint is empty here
    ended_by: Raised | None

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def config(self) -> dict[str, Any]:
        return self.all(Start)[0].config


def write(event: object) -> None:
    file = Path(os.environ[FOLDER_VARIABLE], f"{time.monotonic_ns():020}-{os.getpid()}.{type(event).__name__}.event")
    write_whole(file, pickle.dumps(event))


def steps_so_far() -> int:
    return len(list(Path(os.environ[FOLDER_VARIABLE]).glob(f"*.{JobStep.__name__}.event")))


def record_in(events: Path, outputs: Path, ended_by: Raised | None = None) -> Record:
    metrics: dict[int, dict[str, Any]] = {}
    for line in (json.loads(line) for file in sorted(events.glob("*.jsonl")) for line in file.read_text().splitlines()):
        metrics.setdefault(line["step"], {}).update(line["data"])
    files = {
        file.relative_to(outputs).as_posix(): file.read_bytes() if _is_read(file) else b""
        for file in sorted(outputs.rglob("*"))
        if file.is_file()
    }
    return Record([pickle.loads(it.read_bytes()) for it in sorted(events.glob("*.event"))], metrics, files, ended_by)


@dataclass(frozen=True)
class StageError:
    """The size of one error in one stage, with its limit. This is a measurement, and no exception."""

    stage: str
    step: int
    what: str
    error: float
    limit: float = 0.0  # for a count of things that are wrong
    unit: str = ""
    where: str = ""

    @property
    def is_wrong(self) -> bool:
        return not self.error <= self.limit


def largest(errors: Any) -> float:
    return float(np.nan_to_num(np.max(np.abs(errors), initial=0), nan=np.inf))


def measured(stage: str, step: int, what: str, compare: Callable[[Measure], None]) -> StageError:
    """The error by a comparison of the training checks. Those raise if a tensor is missing or has another shape."""
    measure = Measure()
    try:
        compare(measure)
    except AssertionError as mismatch:
        return StageError(stage, step, what, np.inf, where=str(mismatch).rpartition(": ")[2])
    [found] = measure.measurements
    error = np.inf if found.value is None else found.value
    return StageError(stage, step, what, error, found.limit or 0, found.unit, found.where)


def reported(record: Record, stage: str, step: int, name: str, expected: Any, limit: float = EXACT) -> StageError:
    """The error of a logged metric: relative, or absolute for a value below 1. A missing one gives infinity."""
    found = record.metrics.get(step, {}).get(name)
    error = np.inf if found is None else largest((found - expected) / max(abs(expected), 1))
    return StageError(stage, step, f"error in {name}", error, limit, where=f"{found} for {expected:.7g}")


def name_of_the_turns(metrics: dict[str, Any]) -> str:
    """Before verl 0.9.1, V1 logs them only under a name of its own."""
    own = "training/num_turns"
    return own if f"{own}/mean" in metrics and "num_turns/mean" not in metrics else "num_turns"


def _is_read(file: Path) -> bool:
    return file.suffix in (".jsonl", ".txt") or "huggingface" in file.parts

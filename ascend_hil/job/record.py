"""A job, and what was seen of it. Any of its processes writes an event as a file, and the launch gathers them."""

import json
import os
import pickle
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ascend_hil.files import write_whole
from ascend_hil.integrity.observer import Row
from ascend_hil.models.tiny import TinyModel
from ascend_hil.models.toy import Model
from ascend_hil.ranks.failures import Raised
from ascend_hil.training.setups import ROLLOUT, override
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
class DataFiles:
    files: dict[str, list[dict[str, Any]]]  # their rows, by name
    options: dict[str, Any] = field(default_factory=dict)  # of verl's `data`
    trainer: str = "ppo"  # or sft
    base_model: bool = False  # its tokenizer has a chat template, and its processor none
    pictures: str = ""  # each prompt has one, in this form: path, bytes or dict

    @property
    def overrides(self) -> list[str]:
        return [override(f"data.{name}", value) for name, value in self.options.items()]


@dataclass(frozen=True)
class Start:
    """A job that stops and resumes has several."""

    config: dict[str, Any]


@dataclass(frozen=True)
class Stage:
    name: str


@dataclass(frozen=True)
class GenerationRequest:
    version: int  # how many steps the engine's weights have behind them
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
    outputs: list[tuple[Tokens, dict[str, np.ndarray]]]  # for each sequence, what the model said at each token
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


def _is_read(file: Path) -> bool:
    return file.suffix in (".jsonl", ".txt") or "huggingface" in file.parts

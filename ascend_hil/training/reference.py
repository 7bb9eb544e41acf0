"""The right answer for a spec, computed once and cached under a hash of all that it depends on."""

import dataclasses
import fcntl
import functools
import pickle
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import xxhash

from ascend_hil import models
from ascend_hil.files import write_whole
from ascend_hil.lab.launcher import Ranks
from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.shrinking import Scale
from ascend_hil.models.toy import Toy
from ascend_hil.paths import cache_dir
from ascend_hil.ranks import RankModule
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.training import limits
from ascend_hil.training.spec import Precision, TrainingSpec
from ascend_hil.training.trace import LOG_PROBS, Tensors, Trace

reference_programs = RankModule(
    "ascend_hil.training.reference_model", device=False, without=("verl", "vllm", "fla", "causal_conv1d", "kernels")
)

Cached = TypeVar("Cached")

variant_programs = reference_programs.of("ascend_hil.training.reference_variants")
_OUR_SOURCES = ("activations", "batches", "reference_model", "spec", "side_losses", "trace")


@dataclass(frozen=True)
class Reference:
    spec: TrainingSpec
    exact: Trace  # in fp32
    rounded: Trace | None  # in bf16, for a spec in bf16
    perturbed: tuple[Trace, ...] = ()  # the same, with other rounding errors

    @property
    def in_bf16(self) -> tuple[Trace, ...]:
        """Their largest distance from `exact` sets the limits. One run's can be small by chance."""
        return (self.rounded, *self.perturbed) if self.rounded else ()


def reference_for(spec: TrainingSpec, ranks: Ranks, subject: Subjects) -> Reference:
    """What plain transformers computes for a spec. For one in bf16, also several runs in bf16, which set the limits."""
    transformers = _transformers(subject)
    code = fingerprint_for(spec.model.info, subject)
    neutral = dataclasses.replace(spec, precision="fp32")

    def trace_in(precision: Precision, perturbation: int = 0) -> Trace:
        key = _key(neutral, precision, perturbation, code)
        arguments = neutral, precision, transformers, perturbation
        return cached(key, lambda: ranks.run(reference_programs.train, *arguments, seconds=spec.seconds)[0])

    if spec.precision == "fp32":
        return Reference(spec, trace_in("fp32"), None)
    runs = limits.BF16_RUNS_OF_A_CHECKPOINT if isinstance(spec.model, Checkpoint) else limits.BF16_RUNS
    rounded, *perturbed = (trace_in("bf16", number) for number in range(runs))
    return Reference(spec, trace_in("fp32"), rounded, tuple(perturbed))


def reference_with_error(error: str, spec: TrainingSpec, ranks: Ranks, subject: Subjects) -> Reference:
    """The wrong result that a known defect gives for an fp32 spec. reference_variants.py lists the errors."""
    transformers = _transformers(subject)
    code = fingerprint_for(spec.model.info, subject)
    source = _hash_of([Path(__file__).with_name("reference_variants.py")])
    key = _key(spec, error, code, source)
    program = variant_programs.train_with_error
    trace = cached(key, lambda: ranks.run(program, spec, transformers, error, seconds=spec.seconds)[0])
    return Reference(spec, trace, None)


def reference_from(adapters: Tensors, spec: TrainingSpec, ranks: Ranks, subject: Subjects) -> Reference:
    """For an fp32 spec whose engine has drawn its own LoRA matrices. They come from a device, so it is not cached."""
    transformers = _transformers(subject)
    (trace,) = ranks.run(reference_programs.train, spec, "fp32", transformers, 0, adapters, seconds=spec.seconds)
    return Reference(spec, trace, None)


def reference_near(traces: Sequence[Trace], spec: TrainingSpec, ranks: Ranks, subject: Subjects) -> Reference:
    """For an fp32 checkpoint, some of whose many experts always tie. It follows a device, so it is not cached."""
    transformers = _transformers(subject)
    log_probs = [
        next(rows[index] for it in traces if index in (rows := it.steps[step].tokens.get(LOG_PROBS, {})))
        for step in range(spec.steps)
        for index in range(len(spec.lengths))
    ]
    (trace,) = ranks.run(variant_programs.train_following_ties, spec, transformers, log_probs, seconds=spec.seconds)
    return Reference(spec, trace, None)


def toy_of(info: ModelInfo, scale: Scale, ranks: Ranks, subject: Subjects) -> Toy:
    """A toy of any model that transformers knows, made once from its published config."""
    key = _key(info.name, info.config, scale, fingerprint_for(info, subject))
    return cached(key, lambda: ranks.run(reference_programs.make_toy, info.name, info.config, scale)[0])


def cached(key: str, compute: Callable[[], Cached]) -> Cached:
    """Processes that want the same entry wait for the first. A damaged entry is computed again."""
    file = cache_dir("references") / key
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stored = file.read_bytes() if file.exists() else b""
        checksum, content = stored[:16], stored[16:]
        if checksum != xxhash.xxh3_128_digest(content):
            content = pickle.dumps(compute())
            write_whole(file, xxhash.xxh3_128_digest(content) + content)
    entry: Cached = pickle.loads(content)
    return entry


def fingerprint_for(info: ModelInfo, subject: Subjects) -> str:
    """Also covers this model's source. Its folder in transformers has the name of its type, or a part of it."""
    transformers = _transformers(subject)
    own = sorted((transformers / "models" / info.config["model_type"].removesuffix("_text")).glob("*.py"))
    return code_fingerprint(transformers, subject.require("torch", install="make sim")) + _hash_of(own)


@functools.cache
def code_fingerprint(transformers: Path, torch: Path) -> str:
    """A hash of our reference and our tiny models, torch's build, and transformers without its models."""
    shared = [entry for entry in transformers.iterdir() if entry.name != "models"]
    folders = [*filter(Path.is_dir, shared), transformers / "models" / "auto"]
    theirs = [*transformers.glob("*.py"), *(file for folder in folders for file in folder.rglob("*.py"))]
    ours = [Path(__file__).with_name(f"{name}.py") for name in _OUR_SOURCES]
    ours += sorted(Path(models.__file__).parent.glob("*.py"))
    return f"{platform.machine()} {_hash_of([*ours, torch / 'version.py', *sorted(theirs)])}"


def _transformers(subject: Subjects) -> Path:
    return subject.require("transformers", install="pip install transformers")


def _key(*depends_on: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(depends_on).encode())


def _hash_of(files: Iterable[Path]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(xxhash.xxh3_128_digest(file.read_bytes()) for file in files))

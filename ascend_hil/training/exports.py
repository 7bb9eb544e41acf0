"""Weights that leave a trainer, for the rollout engine or for the disk, must be the model that was trained."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ascend_hil.evidence import Measure, expect
from ascend_hil.record.model import Place
from ascend_hil.training import limits
from ascend_hil.training.compare import Comparison, same_tensors
from ascend_hil.training.reference import Reference, reference_programs
from ascend_hil.training.spec import Precision, TrainingSpec
from ascend_hil.training.trace import Tensors, Trace
from ascend_hil.training.trial import Trial

# Megatron's norms add 1 to their weight and this one of transformers' does not, so the bridge stores it minus one.
STORED_MINUS_ONE = "linear_attn.norm.weight"


@dataclass(frozen=True)
class Snapshot:
    """A model, in a trainer or loaded from a folder."""

    trace: Trace  # its weights, and the log-probs of the first batch
    generation_config: dict[str, Any]
    missing: list[str] = field(default_factory=list)  # tensors that transformers had to make up
    unused: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Export:
    """What verl's FSDP engine exports, beside what it should."""

    found: Tensors  # with experts stacked
    expected: Tensors  # gathered from the shards by our own code
    precision: Precision
    split_experts: bool


@dataclass(frozen=True)
class ExportedTensor:
    """One exported tensor, compared with the checkpoint's after rounding to the engine's precision."""

    name: str
    shape: tuple[int, ...]
    changed_elements: int = 0
    largest_change: float = 0.0  # relative, or absolute for a value below 1


def assert_is_the_trained_model(trial: Trial, folder: Path, trained: list[Snapshot]) -> None:
    """Plain transformers loads the folder, and finds the trainer's weights, log-probs and generation config."""
    load = reference_programs.of("ascend_hil.training.reference_export").load
    loaded = trial.ranks.run(load, trial.spec, folder, seconds=trial.spec.seconds)[0]
    if loaded.missing and trial.spec.lora:  # `load` has then read the tensors under peft's names
        with trial.measure.against_known_error() as known:
            _compare_snapshots(known, trial.spec, loaded, trained)
    expect(
        not loaded.missing,
        f"the export lacks {len(loaded.missing)} tensors, such as {loaded.missing[:1]}",
        any_loaded=bool(trial.spec.model.shapes.keys() - loaded.missing),
        unused=sorted({name.partition(".")[0] for name in loaded.unused}),
    )
    assert not loaded.unused, f"transformers has no use for {len(loaded.unused)} tensors, such as {loaded.unused[0]}"
    _compare_snapshots(trial.measure, trial.spec, loaded, trained)


def _compare_snapshots(measure: Measure, spec: TrainingSpec, loaded: Snapshot, trained: list[Snapshot]) -> None:
    weights = {name: each for name, each in trained[0].trace.initial.items() if not name.startswith("mtp.")}
    same_tensors(measure, "error in saved weights", loaded.trace.initial, weights, limits.ROUNDING["fp32"], "weights")
    Comparison(measure, [each.trace for each in trained], Reference(spec, loaded.trace, None)).tokens(0)
    wanted = trained[0].generation_config
    kept = {key: loaded.generation_config.get(key) for key in wanted}
    assert kept == wanted, "the model's generation config is not kept"


def compare_export(measure: Measure, rank: int, export: Export) -> None:
    name = f"rank {rank}: error in exported weights"
    same_tensors(measure, name, export.found, export.expected, limits.ROUNDING[export.precision], "exported-weights")


def compare_with_checkpoint(measure: Measure, spec: TrainingSpec, exports: Sequence[Sequence[ExportedTensor]]) -> None:
    """After a round trip through Megatron. `exports` has a list for each rank, with the whole model."""
    for rank, export in enumerate(exports):
        _require_every_tensor_once(spec, rank, export)
    tensors = {Place(each.name, rank=rank): each for rank, export in enumerate(exports) for each in export}
    shifted = {place: each.largest_change for place, each in tensors.items() if each.name.endswith(STORED_MINUS_ONE)}
    others = {place: each.changed_elements for place, each in tensors.items() if place not in shifted}
    measure.each_at_most("elements changed", others, 0)
    measure.each_at_most("change in shifted norms", shifted, limits.ROUNDING[spec.precision])


def without_nesting(name: str) -> str:
    """transformers 5.4 and 5.5 put the language model and the vision tower below further `language_model` levels."""
    return re.sub(r"^model\.(?:language_model\.)+(language_model|visual)\.", r"model.\1.", name)


def _require_every_tensor_once(spec: TrainingSpec, rank: int, export: Sequence[ExportedTensor]) -> None:
    shapes, counts = spec.model.shapes, Counter(each.name for each in export)
    problems = {
        "skips": shapes.keys() - counts.keys(),
        "invents": counts.keys() - shapes.keys(),
        "repeats": {name for name, count in counts.items() if count > 1},
        "misshapes": {each.name for each in export if each.shape != shapes.get(each.name, each.shape)},
    }
    for verb, names in problems.items():
        if names:
            raise AssertionError(f"the export on rank {rank} {verb} {len(names)} tensors, such as {min(names)}")

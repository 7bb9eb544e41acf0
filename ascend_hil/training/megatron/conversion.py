"""Compares a checkpoint with its round trip through Megatron."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ascend_hil.evidence import Measure
from ascend_hil.record.model import Place
from ascend_hil.training import limits
from ascend_hil.training.spec import TrainingSpec

# Megatron's norms add 1 to their weight and this one of transformers' does not, so the bridge stores it minus one.
STORED_MINUS_ONE = "linear_attn.norm.weight"


@dataclass(frozen=True)
class Returned:
    """One exported tensor, compared with the checkpoint's after rounding to the engine's precision."""

    name: str
    shape: tuple[int, ...]
    changed_elements: int = 0
    largest_change: float = 0.0  # relative, or absolute for a value below 1


def compare_with_checkpoint(measure: Measure, spec: TrainingSpec, exports: Sequence[Sequence[Returned]]) -> None:
    """`exports` has one list for each rank: every rank must give the whole model."""
    for rank, export in enumerate(exports):
        _account_for_keys(spec, rank, export)
    tensors = {Place(each.name, rank=rank): each for rank, export in enumerate(exports) for each in export}
    shifted = {place: each.largest_change for place, each in tensors.items() if each.name.endswith(STORED_MINUS_ONE)}
    others = {place: each.changed_elements for place, each in tensors.items() if place not in shifted}
    measure.each_at_most("elements changed", others, 0)
    measure.each_at_most("change in shifted norms", shifted, limits.ROUNDING[spec.precision])


hold_to_checkpoint = compare_with_checkpoint  # its first name


def _account_for_keys(spec: TrainingSpec, rank: int, export: Sequence[Returned]) -> None:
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

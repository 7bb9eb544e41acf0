"""What a training run leaves for comparison. Tensors go under their transformers names, with experts stacked."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ascend_hil.models.tiny import seeded
from ascend_hil.training.spec import Precision

LOG_PROBS, ENTROPY, SQUARED_PROBS = "log-probs", "entropy", "sum of squared probabilities"
LOSS, GRADIENT_NORM, NEXT_RATE = "loss", "gradient norm", "next learning rate"
POLICY_LOSS, ENTROPY_TERM, KL_TERM = "policy loss", "entropy term", "KL term"
VALUES = "values"  # what a critic gives for each token
CRITIC_HEAD = "head."  # how the names of the weights in a critic's head begin

KEPT_WHOLE = 1 << 15  # elements; every tensor of a tiny model is smaller
_FOLDED_LENGTH = 2053  # a prime, so that no row or column of a matrix folds onto itself
_ROWS_AT_ONCE = 2048
_WRAPPERS = re.compile(r"_fsdp_wrapped_module\.|base_model\.model\.|base_layer\.|default\.")

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Activations:
    """The hidden states after one part of the model, a row for each token. An engine's include padding."""

    values: np.ndarray
    gradients: np.ndarray | None = None


Pass = dict[int, Activations]  # by part, as divergence.Parts numbers them


@dataclass
class StepTrace:
    """A rank leaves out what it does not have, such as the sequences of other ranks."""

    tokens: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)  # by quantity, then by sequence
    scalars: dict[str, float] = field(default_factory=dict)
    gradients: Tensors = field(default_factory=dict)  # summed over all ranks, before clipping
    weights: Tensors = field(default_factory=dict)  # after the step
    passes: list[Pass] = field(default_factory=list)  # of an engine: one for log-probs, then one that trains
    sequences: list[Pass] = field(default_factory=list)  # of the reference: one for each


@dataclass
class Trace:
    initial: Tensors = field(default_factory=dict)
    steps: dict[int, StepTrace] = field(default_factory=dict)  # counted from 0
    weights_in: Precision = "fp32"  # bf16 where the engine shows only rounded weights


def plain_name(name: str) -> str:
    """A tensor's name without the parts that FSDP and peft add."""
    return _WRAPPERS.sub("", name)


def digests(tensors: Iterable[tuple[str, Any]]) -> Tensors:
    """Digests of torch tensors, which are taken one at a time so that a large model is never held twice."""
    return {name: digest(tensor.detach().cpu().float().numpy()) for name, tensor in tensors}


def digest(values: np.ndarray) -> np.ndarray:
    """A small tensor is kept whole. A large one is cut into rows, which are added up with random signs.

    That fold is linear and counts every element, so the distance between two digests estimates the distance between
    their tensors, to a few percent.
    """
    if values.size <= KEPT_WHOLE:
        return values.copy()
    flat = values.reshape(-1)
    whole_rows = flat.size // _FOLDED_LENGTH
    rows, rest = flat[: whole_rows * _FOLDED_LENGTH].reshape(whole_rows, -1), flat[whole_rows * _FOLDED_LENGTH :]
    signs = seeded("fold").choice((-1.0, 1.0), whole_rows)
    folded = np.zeros(_FOLDED_LENGTH)
    folded[: rest.size] = rest
    for start in range(0, whole_rows, _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        folded += (signs[some, None] * rows[some]).sum(axis=0)
    return folded

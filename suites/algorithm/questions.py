"""A check says what it asks of verl when it is collected, so that one launch can answer all of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from ascend_hil.checks import Measure
from suites.algorithm.cases import AlgorithmCase

# Of the largest expected value. Groups with a tiny variance magnify fp32's rounding the most.
LIMIT = 2e-5
# Jobs compute advantages and metrics on the trainer's host. The same functions also serve recipes on the device.
PLACES = {"host": "cpu", "device": "npu"}


@dataclass(frozen=True)
class AlgorithmCall:
    about: str  # programs.py has the choices
    case: AlgorithmCase
    arguments: tuple[Any, ...] = ()

    @property
    def overrides(self) -> list[str]:
        return self.case.overrides


def asks(
    about: str, cases: Mapping[str, AlgorithmCase], variants: Mapping[str, Any] | None = None
) -> pytest.MarkDecorator:
    """Runs a check for each case, with each variant as verl's further argument."""
    arguments = {name: (value,) for name, value in variants.items()} if variants else {"": ()}
    questions = [
        pytest.param(AlgorithmCall(about, case, given), id="-".join(filter(None, [name, variant])))
        for name, case in cases.items()
        for variant, given in arguments.items()
    ]
    return pytest.mark.parametrize("question", questions)


def compare(measure: Measure, found: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    for name, wanted in expected.items():
        assert name in found, f"the answer has no {name}"
        assert np.shape(found[name]) == np.shape(wanted), f"{name} has the shape {np.shape(found[name])}"
        errors = np.abs(np.asarray(found[name], np.float64) - wanted)
        # A mean of terms of either sign may be near zero, and still has their rounding.
        scale = np.abs(wanted).max() if np.ndim(wanted) else max(abs(wanted), 1)
        worst = np.unravel_index(errors.argmax(), errors.shape)
        where = f"token {worst[1]} of sequence {worst[0]}" if worst else ""
        errors = errors / (scale or 1)
        series = np.ravel(errors) if errors.max() > LIMIT else ()  # a review compares a failure token by token
        measure.at_most(f"error in {name}", errors.max(), LIMIT, where=where, series=series, quantity=name)

"""What the audit says of one thing in one stage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ascend_hil.evidence import Measure
from ascend_hil.job.record import Record

EXACT = 1e-4  # for arithmetic in fp32 on values near 1


@dataclass(frozen=True)
class StageError:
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
    """By one of the training checks' comparisons. They raise where tensors are missing or have another shape."""
    measure = Measure()
    try:
        compare(measure)
    except AssertionError as mismatch:
        return StageError(stage, step, what, np.inf, where=str(mismatch).rpartition(": ")[2])
    [found] = measure.measurements
    error = np.inf if found.value is None else found.value
    return StageError(stage, step, what, error, found.limit or 0, found.unit, found.where)


def reported(record: Record, stage: str, step: int, name: str, expected: Any, limit: float = EXACT) -> StageError:
    """Relative, or absolute for a value below 1. A metric that is missing is as wrong as can be."""
    found = record.metrics.get(step, {}).get(name)
    error = np.inf if found is None else largest((found - expected) / max(abs(expected), 1))
    return StageError(stage, step, f"error in {name}", error, limit, where=f"{found} for {expected:.7g}")


def name_of_the_turns(metrics: dict[str, Any]) -> str:
    """Before verl 0.9.1, V1 logs them only under a name of its own."""
    own = "training/num_turns"
    return own if f"{own}/mean" in metrics and "num_turns/mean" not in metrics else "num_turns"

"""A failure as data, and what a known defect may predict about each kind of symptom. An omitted field matches all."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ascend_hil.evidence import Mismatch, Reading
from ascend_hil.globs import matches_any
from ascend_hil.integrity.findings import Finding, MismatchKind
from ascend_hil.record.model import Raise


@dataclass(frozen=True)
class Thrown:
    """An exception that carries no evidence of its own."""

    raised: Raise | None
    text: str


Symptom = Reading | Finding | Mismatch | Thrown


@dataclass(frozen=True)
class Failure:
    symptoms: Sequence[Symptom] = ()  # every value over its limit, every bad weight, and any other exception
    readings: Sequence[Reading] = ()  # the worst value of each measurement, over its limit or not
    messages: Sequence[str] = ()  # only for a defect that has a `signature`


@dataclass(frozen=True)
class PredictedMeasurement:
    quantity: str
    between: tuple[float, float]
    tensors: tuple[str, ...] = ()
    sequences: tuple[int, ...] = ()
    or_not_finite: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.between[0] <= self.between[1] < math.inf:
            raise ValueError("between must be two finite numbers from 0 up, the lower one first")

    def covers(self, reading: Reading) -> bool:
        low, high = self.between
        return (
            reading.quantity == self.quantity
            and (self.or_not_finite if reading.value is None else low <= reading.value <= high)
            and (not self.tensors or matches_any(self.tensors, reading.place.tensor or ""))
            and (not self.sequences or reading.place.sequence in self.sequences)
        )


@dataclass(frozen=True)
class PredictedWeights:
    kind: MismatchKind
    tensors: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    rounds: tuple[int, ...] = ()
    count: int | None = None  # on each rank and in each round that has any
    cast_to: str | None = None
    bytes_of: str | None = None
    first_bad_byte: int | None = None
    bad_bytes: int | None = None

    def covered(self, findings: Sequence[Finding]) -> list[Finding]:
        found = list(filter(self._covers, findings))
        counts = Counter((finding.rank, finding.round) for finding in found)
        return [finding for finding in found if self.count in (None, counts[finding.rank, finding.round])]

    def _covers(self, finding: Finding) -> bool:
        return (
            finding.look is self.kind
            and (not self.tensors or matches_any(self.tensors, finding.name))
            and (not self.ranks or finding.rank in self.ranks)
            and (not self.rounds or finding.round in self.rounds)
            and self.cast_to in (None, finding.cast_to)
            and self.bytes_of in (None, finding.bytes_of)
            and self.first_bad_byte in (None, finding.first_bad_byte)
            and self.bad_bytes in (None, finding.bad_bytes)
        )


@dataclass(frozen=True)
class PredictedException:
    kind: str
    origins: tuple[str, ...]
    text: str = ""  # a regular expression, over upstream's own message

    def __post_init__(self) -> None:
        if not self.origins or matches_any(self.origins, ""):
            raise ValueError("origins must name the code that raises, as in verl/utils/device.py:get_npu_versions")
        require_pattern(self.text)

    def covers(self, thrown: Thrown) -> bool:
        return (
            thrown.raised is not None
            and thrown.raised.kind == self.kind
            and matches_any(self.origins, thrown.raised.origin)
            and re.search(self.text, thrown.text) is not None
        )


def require_pattern(text: str) -> None:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None

"""The parts of a failure that each need a waiver, and what a drafted waiver remembers of them."""

import hashlib
import math
import re
import sys
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal

from ascend_hil.record.compare import GROWTH_FACTOR
from ascend_hil.record.describe import describe_breach, words
from ascend_hil.record.model import Check, Measurement
from ascend_hil.text import one_line, printable

# Text that unrelated failures share. An `error` that is part of one of these names no particular failure.
_COMMON_TEXTS = ("; the limit is ", "assertionerror: assert ", "runtimeerror: ", "exception: ", " failed: ", " rank ")
_SHORTEST_ERROR, _LONGEST_ERROR = 3, 160
_MOST_FINDINGS = 20  # more are kept as one digest, so that the file stays small


@dataclass(frozen=True)
class Seen:
    """A symptom as it was when its waiver was drafted."""

    check: str
    symptom: str
    up_to: float | None = None  # None for an exception, and for a value that was not finite
    points: int = 0  # the tokens or tensors that were over the limit
    findings: tuple[str, ...] = ()  # such as each bad weight

    def covers(self, symptom: "Symptom") -> bool:
        """Whether it is this one again, and no larger."""
        now = symptom.as_seen()
        return (
            (now.check, now.symptom) == (self.check, self.symptom)
            and (self.up_to is None or (now.up_to is not None and now.up_to <= self.up_to))
            and now.points <= self.points * GROWTH_FACTOR
            and set(now.findings) <= set(self.findings)
        )


@dataclass(frozen=True)
class Symptom:
    """One exceeded limit, or the exception."""

    check: Check
    text: str  # what a waiver's `error` is sought in
    breach: Measurement | None

    @property
    def headline(self) -> str:
        """A part of the text that names this failure. Empty if it has none."""
        if self.breach:
            return f"{self.breach.name} is{' not finite' if self.breach.value is None else ''}"
        lines = self.text.strip().splitlines()[:20]
        # A terminal's control codes cannot be typed in a waiver, so the text ends before one.
        parts = (" ".join(part.split()) for line in lines for part in re.split(r"\x1b\[[0-9;]*m", line))
        usable = (_shortened(printable(part).partition("\ufffd")[0]) for part in parts)
        return min(filter(None, usable), key=is_vague, default="")

    def as_seen(self) -> Seen:
        check, breach = self.check, self.breach
        if breach:
            place = f" at {breach.place.tensor}" if breach.place and breach.place.tensor else ""
            points = sum(value is None or value > (breach.limit or 0) for value in breach.series)
            return Seen(check.id, one_line(breach.name + place), _rounded_up(breach.value), points)
        name = words(check.outcome)
        if check.raised:
            name += f", {check.raised.kind} in {check.raised.origin}"
        if not check.defect:  # a known defect predicts its own message
            name += f": {self.headline}"
        bad_devices = [f"device {device.logical_id} is bad" for device in check.devices if device.problem]
        findings = tuple(map(one_line, (*(check.raised.findings if check.raised else ()), *bad_devices)))
        if len(findings) > _MOST_FINDINGS:
            findings = (f"{len(findings)} with the digest {hashlib.sha256(ascii(findings).encode()).hexdigest()[:16]}",)
        return Seen(check.id, one_line(name, 600), findings=findings)


def symptoms_of(failure: Check) -> list[Symptom]:
    breaches = [Symptom(failure, describe_breach(breach), breach) for breach in failure.breaches]
    if breaches and failure.raised is None:
        return breaches
    own_lines = {symptom.text for symptom in breaches}
    rest = "\n".join(line for line in failure.message.splitlines() if line not in own_lines)
    return [*breaches, Symptom(failure, rest, None)]


def is_vague(error: str | None) -> bool:
    text = " ".join((error or "").lower().split())
    return bool(text) and (len(text.encode()) < _SHORTEST_ERROR or any(text in common for common in _COMMON_TEXTS))


def _shortened(text: str) -> str:
    """Never in the middle of a number, which would then be another number."""
    return (text[:_LONGEST_ERROR].rstrip("0123456789.,e+-") if len(text) > _LONGEST_ERROR else text).strip()


def _rounded_up(value: float | None) -> float | None:
    """To two digits."""
    if value is None or not math.isfinite(value):
        return None
    return min(float(Context(prec=2, rounding=ROUND_CEILING).plus(Decimal(repr(value)))), sys.float_info.max)

"""Waivers: a named person's decision to ship despite one specific failure, defect or gap, until a date."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.model import Check, Outcome
from ascend_hil.validation import ShapeError


@dataclass(frozen=True)
class Waiver:
    reason: str
    link: str
    owner: str
    expires: date  # its last valid day, in UTC
    generations: tuple[str, ...]
    checks: tuple[str, ...] = ()  # ids, in which * stands for any text
    # What it excuses, exactly one of:
    defect: str | None = None
    error: str | None = None  # text that the failure's message contains
    missing: bool = False

    def __post_init__(self) -> None:
        for key in ("reason", "link", "owner"):
            if not getattr(self, key).strip():
                raise ShapeError(f"'{key}' is empty")
        if not self.generations or not set(self.generations) <= set(GENERATIONS):
            raise ShapeError(f"'generations' must list some of {', '.join(GENERATIONS)}")
        if [bool(self.defect), bool(self.error and self.error.strip()), self.missing].count(True) != 1:
            raise ShapeError("give exactly one of 'defect', 'error' and 'missing = true'")
        if not self.checks and not self.defect:
            raise ShapeError("'checks' must name the checks that it applies to")

    def in_scope(self, generation: str, check_id: str) -> bool:
        named = not self.checks or any(_matches(pattern, check_id) for pattern in self.checks)
        return named and generation in self.generations

    def explains(self, failure: Check, symptom: str) -> bool:
        if self.defect:
            return failure.defect == self.defect
        return self.error is not None and _squeezed(self.error) in _squeezed(symptom)


def _matches(pattern: str, check_id: str) -> bool:
    """Not fnmatch: brackets are part of an id. As for pytest, a test or a file stands for all that it holds."""
    first, *rest = pattern.split("*")
    if not rest:
        return check_id == pattern or check_id.startswith((f"{pattern}[", f"{pattern}::"))
    if not check_id.startswith(first):
        return False
    position = len(first)
    for part in rest[:-1]:
        if (position := check_id.find(part, position)) < 0:
            return False
        position += len(part)
    return check_id[position:].endswith(rest[-1])


def _symptoms(failure: Check) -> list[str]:
    """Each limit that is exceeded needs an excuse of its own, as does the rest of the message."""
    names = tuple(f"{measurement.name} is " for measurement in failure.measurements if not measurement.within_limit)
    lines = failure.message.splitlines()
    breaches = [line for line in lines if line.startswith(names)]
    untold = [name for name in names if not any(line.startswith(name) for line in breaches)]
    rest = "\n".join(line for line in lines if not line.startswith(names))
    return [*breaches, *untold, *([rest] if rest.strip() or not names else [])]


def _squeezed(text: str) -> str:
    return re.sub(r"\s+", " ", text).strip()


class WaiverState(StrEnum):
    USED = "used"
    EXPIRED = "expired"
    DIFFERENT_ERROR = "meets a different error"
    UNUSED = "matches nothing"


@dataclass(frozen=True)
class WaiverUse:
    waiver: Waiver
    state: WaiverState
    excused: int


class WaiverBook:
    """Finds the waiver for a problem, and remembers how each one fared."""

    def __init__(self, waivers: Sequence[Waiver], today: date) -> None:
        self._waivers = waivers
        self._valid = [waiver for waiver in waivers if waiver.expires >= today]
        self._excused: Counter[Waiver] = Counter()
        self._met_another_error: set[Waiver] = set()

    def for_failure(self, check: Check) -> Waiver | None:
        in_scope = [w for w in self._valid if not w.missing and w.in_scope(check.generation, check.id)]
        found = [next((w for w in in_scope if w.explains(check, symptom)), None) for symptom in _symptoms(check)]
        if None not in found:
            self._excused.update(set(filter(None, found)))
            return found[0]
        if check.outcome is not Outcome.KNOWN_DEFECT:
            self._met_another_error.update(waiver for waiver in in_scope if waiver.checks)
        return None

    def for_gap(self, generation: str, check_id: str) -> Waiver | None:
        found = next((w for w in self._valid if w.missing and w.in_scope(generation, check_id)), None)
        if found:
            self._excused[found] += 1
        return found

    def uses(self) -> tuple[WaiverUse, ...]:
        return tuple(WaiverUse(waiver, self._state(waiver), self._excused[waiver]) for waiver in self._waivers)

    def _state(self, waiver: Waiver) -> WaiverState:
        if waiver not in self._valid:
            return WaiverState.EXPIRED
        if waiver in self._met_another_error:
            return WaiverState.DIFFERENT_ERROR
        return WaiverState.USED if self._excused[waiver] else WaiverState.UNUSED

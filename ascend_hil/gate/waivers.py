"""Waivers: a named person's decision to ship despite one specific failure, defect or gap, until a date."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.describe import describe_breach
from ascend_hil.record.model import Check, Measurement, Outcome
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
    up_to: float | None = None  # the largest measurement that it excuses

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
        if self.missing and self.up_to is not None:
            raise ShapeError("'up_to' limits a measurement, which a missing result does not have")

    def in_scope(self, generation: str, check_id: str) -> bool:
        return generation in self.generations and _pattern(self.checks).match(check_id) is not None

    def among(self, check_ids: Iterable[str]) -> frozenset[str]:
        """Those that `checks` matches."""
        return frozenset(filter(_pattern(self.checks).match, check_ids))

    def explains(self, failure: Check, symptom: str) -> bool:
        if self.defect:
            return failure.defect == self.defect
        return self.error is not None and _squeezed(self.error) in _squeezed(symptom)

    def allows(self, breach: Measurement, has_grown: bool) -> bool:
        """Whoever signed a waiver saw the error at its earlier size, unless the waiver states one."""
        if self.up_to is None:
            return not has_grown
        return breach.value is not None and breach.value <= self.up_to


@functools.cache
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(_regex, globs)), re.DOTALL)


def _regex(glob: str) -> str:
    """Not fnmatch: brackets are part of an id. As for pytest, a test or a file stands for all that it holds."""
    first, *rest = map(re.escape, glob.split("*"))
    if not rest:
        return rf"{first}(?:\Z|\[|::)"
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])  # atomic, so that many stars cannot make it backtrack
    return rf"{first}{middle}.*{rest[-1]}\Z"


def _symptoms(failure: Check) -> list[tuple[str, Measurement | None]]:
    """Each exceeded limit needs a waiver of its own, as does an exception. The text is what `error` is sought in."""
    breaches = [(describe_breach(breach), breach) for breach in failure.breaches]
    if breaches and failure.raised is None:
        return [*breaches]
    own_lines = {text for text, _ in breaches}
    return [*breaches, ("\n".join(line for line in failure.message.splitlines() if line not in own_lines), None)]


@functools.lru_cache(maxsize=4096)
def _squeezed(text: str) -> str:
    return " ".join(text.split())


class WaiverState(StrEnum):
    USED = "used"
    EXPIRED = "expired"
    DIFFERENT_ERROR = "meets a different error"
    UNUSED = "matches nothing"
    REFUSED = "refused by the policy"


@dataclass(frozen=True)
class Concern:
    """Why a waiver excuses more than its reader may expect."""

    key: str  # the policy's key that refuses or shows it: "broad_waiver" or "long_waiver"
    text: str
    refused: bool


@dataclass(frozen=True)
class WaiverUse:
    waiver: Waiver
    state: WaiverState
    excused: int
    concerns: tuple[Concern, ...] = ()


@dataclass(frozen=True)
class Symptom:
    """A part of a failure that needs a waiver: one exceeded limit, or the exception."""

    check: Check
    text: str
    breach: Measurement | None


class WaiverBook:
    """Finds the waiver for a problem, and remembers how each one was used and which problems had none."""

    def __init__(
        self, waivers: Sequence[Waiver], today: date, concerns: Mapping[Waiver, Sequence[Concern]] | None = None
    ) -> None:
        self.unwaived_symptoms: list[Symptom] = []
        self.unwaived_gaps: list[tuple[str, str]] = []  # the generation and the check's id
        self._waivers = waivers
        self._today = today
        self._concerns = concerns or {}
        self._valid = [(w, _pattern(w.checks).match) for w in waivers if w.expires >= today and not self._refused(w)]
        self._in_scope: dict[tuple[str, str], list[Waiver]] = {}
        # By id() of the waiver, since hashing one reads all its patterns.
        self._excused: dict[int, set[object]] = defaultdict(set)
        self._met_another_error: set[int] = set()

    def for_failure(self, check: Check, grown: Sequence[Measurement] = ()) -> Waiver | None:
        """`grown` are the errors that are larger than in an earlier run."""
        candidates = [waiver for waiver in self._for_check(check.generation, check.id) if not waiver.missing]
        found, unwaived = [], []
        for text, breach in _symptoms(check):
            fitting = (w for w in candidates if breach is None or w.allows(breach, breach in grown))
            if waiver := next((w for w in fitting if w.explains(check, text)), None):
                found.append(waiver)
            else:
                unwaived.append(Symptom(check, text, breach))
        if unwaived:
            self.unwaived_symptoms += unwaived
            if check.outcome is not Outcome.KNOWN_DEFECT:
                self._met_another_error.update(id(w) for w in candidates if w.checks)
            return None
        for waiver in found:
            self._excused[id(waiver)].add(id(check))
        return found[0]

    def for_gap(self, generation: str, check_id: str) -> Waiver | None:
        found = next((waiver for waiver in self._for_check(generation, check_id) if waiver.missing), None)
        if found:
            self._excused[id(found)].add((generation, check_id))
        else:
            self.unwaived_gaps.append((generation, check_id))
        return found

    def uses(self) -> tuple[WaiverUse, ...]:
        return tuple(
            WaiverUse(waiver, self._state(waiver), len(self._excused[id(waiver)]), (*self._concerns.get(waiver, ()),))
            for waiver in self._waivers
        )

    def _refused(self, waiver: Waiver) -> bool:
        return any(concern.refused for concern in self._concerns.get(waiver, ()))

    def _for_check(self, generation: str, check_id: str) -> list[Waiver]:
        if (generation, check_id) not in self._in_scope:
            self._in_scope[generation, check_id] = [
                waiver for waiver, matches in self._valid if matches(check_id) and generation in waiver.generations
            ]
        return self._in_scope[generation, check_id]

    def _state(self, waiver: Waiver) -> WaiverState:
        if waiver.expires < self._today:
            return WaiverState.EXPIRED
        if self._refused(waiver):
            return WaiverState.REFUSED
        if id(waiver) in self._met_another_error:
            return WaiverState.DIFFERENT_ERROR
        return WaiverState.USED if self._excused[id(waiver)] else WaiverState.UNUSED

"""Waivers: a named person's decision to ship despite one specific failure, defect or gap, until a date."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from ascend_hil.gate.symptoms import Seen, Symptom, symptoms_of
from ascend_hil.node.generations import GENERATIONS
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
    seen: tuple[Seen, ...] = ()  # if there are any, it excuses nothing else, and nothing larger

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
        if self.missing and (self.up_to is not None or self.seen):
            raise ShapeError("'up_to' and 'seen' limit a failure, which a missing result does not have")

    def in_scope(self, generation: str, check_id: str) -> bool:
        return generation in self.generations and _pattern(self.checks).match(check_id) is not None

    def among(self, check_ids: Iterable[str]) -> frozenset[str]:
        """Those that `checks` matches."""
        return frozenset(filter(_pattern(self.checks).match, check_ids))

    def excuses(self, symptom: Symptom, has_grown: bool) -> bool:
        """`has_grown` says that it is larger than in an earlier run."""
        if self.defect and symptom.check.defect != self.defect:
            return False
        if self.error and not self.defect and not _quotation(self.error).search(_squeezed(symptom.text)):
            return False
        if self.seen and not any(each.covers(symptom) for each in self.seen if each.check == symptom.check.id):
            return False
        if symptom.breach and self.up_to is not None:
            return symptom.breach.value is not None and symptom.breach.value <= self.up_to
        return bool(self.seen) or not has_grown  # whoever signed a waiver without a size saw the earlier one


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


@functools.lru_cache(maxsize=4096)
def _quotation(error: str) -> re.Pattern[str]:
    """A number at either end must be the whole number: "2 bad weights" is no part of "142 bad weights"."""
    text = _squeezed(error)
    before = r"(?<!\d)(?<!\d[.,])" if text[0].isdigit() else ""
    after = r"(?![.,]?\d|e[-+]\d)" if text[-1].isdigit() else ""
    return re.compile(before + re.escape(text) + after)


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
        for symptom in symptoms_of(check):
            if waiver := next((w for w in candidates if w.excuses(symptom, symptom.breach in grown)), None):
                found.append(waiver)
            else:
                unwaived.append(symptom)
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

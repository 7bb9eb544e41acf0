"""Waivers: a named person's decision to ship despite one specific failure, defect or gap, until a date."""

import functools
import hashlib
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import ROUND_CEILING, Context, Decimal
from enum import StrEnum

from ascend_hil.globs import pattern_of
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.compare import GROWTH_FACTOR
from ascend_hil.record.describe import describe_breach, words
from ascend_hil.record.model import Check, Measurement, Outcome
from ascend_hil.text import one_line, printable
from ascend_hil.validation import ShapeError

# Text that unrelated failures share. An `error` that is part of one of these names no particular failure.
_COMMON_TEXTS = ("; the limit is ", "assertionerror: assert ", "runtimeerror: ", "exception: ", " failed: ", " rank ")
_SHORTEST_ERROR, _LONGEST_ERROR = 3, 160
# Our own code moves between releases, and a stored waiver must still match. A place in a subject is compared.
_OUR_OWN_PLACE = re.compile(r"(?<= in )(?:ascend_hil|fixtures|suites)/[\w/]+\.py:[\w<>]+")
_MAX_FINDINGS = 20  # more are kept as one digest, so that the file stays small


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
            now.check == self.check
            and _OUR_OWN_PLACE.sub("", now.symptom, 1) == _OUR_OWN_PLACE.sub("", self.symptom, 1)
            and (self.up_to is None or (now.up_to is not None and now.up_to <= self.up_to))
            and now.points <= self.points * GROWTH_FACTOR
            and set(now.findings) <= set(self.findings)
        )


@dataclass(frozen=True)
class Symptom:
    """A part of a failure that needs its own waiver: one exceeded limit, or the exception."""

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
        if len(findings) > _MAX_FINDINGS:
            findings = (f"{len(findings)} with the digest {hashlib.sha256(ascii(findings).encode()).hexdigest()[:16]}",)
        return Seen(check.id, one_line(name, 600), findings=findings)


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

    def among(self, check_ids: Iterable[str]) -> frozenset[str]:
        """Those that `checks` matches."""
        return frozenset(filter(_scope(self.checks).fullmatch, check_ids))

    def excuses(self, symptom: Symptom, has_grown: bool) -> bool:
        """`has_grown` says that it is larger than in an earlier run."""
        if self.defect and symptom.check.defect != self.defect:
            return False
        if self.error and not self.defect and not _quotation(self.error).search(_single_spaced(symptom.text)):
            return False
        if self.seen and not any(each.covers(symptom) for each in self.seen if each.check == symptom.check.id):
            return False
        if symptom.breach and self.up_to is not None:
            return symptom.breach.value is not None and symptom.breach.value <= self.up_to
        return bool(self.seen) or not has_grown  # whoever signed a waiver without a size saw the earlier one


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

    def __init__(self, waivers: Sequence[Waiver], today: date, concerns: Mapping[Waiver, Sequence[Concern]]) -> None:
        self.unwaived_symptoms: list[Symptom] = []
        self.unwaived_gaps: list[tuple[str, str]] = []  # the generation and the check's id
        self._waivers = waivers
        self._today = today
        self._concerns = concerns
        self._valid = [(w, _scope(w.checks).fullmatch) for w in waivers if w.expires >= today and not self._refused(w)]
        self._in_scope: dict[tuple[str, str], list[Waiver]] = {}
        # By id() of the waiver, since hashing one reads all its patterns.
        self._excused: dict[int, set[object]] = defaultdict(set)
        self._met_another_error: set[int] = set()

    def for_failure(self, check: Check, grown: Sequence[Measurement] = ()) -> Waiver | None:
        """`grown` are the errors that are larger than in an earlier run."""
        candidates = [waiver for waiver in self._for_check(check.generation, check.id) if not waiver.missing]
        found, unwaived = [], []
        for symptom in _symptoms_of(check):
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


def is_vague(error: str | None) -> bool:
    text = " ".join((error or "").lower().split())
    return bool(text) and (len(text.encode()) < _SHORTEST_ERROR or any(text in common for common in _COMMON_TEXTS))


def _symptoms_of(failure: Check) -> list[Symptom]:
    breaches = [Symptom(failure, describe_breach(breach), breach) for breach in failure.breaches]
    if breaches and failure.raised is None:
        return breaches
    own_lines = {symptom.text for symptom in breaches}
    rest = "\n".join(line for line in failure.message.splitlines() if line not in own_lines)
    return [*breaches, Symptom(failure, rest, None)]


def _shortened(text: str) -> str:
    """Never in the middle of a number, which would then be another number."""
    return (text[:_LONGEST_ERROR].rstrip("0123456789.,e+-") if len(text) > _LONGEST_ERROR else text).strip()


def _rounded_up(value: float | None) -> float | None:
    """To two digits."""
    if value is None or not math.isfinite(value):
        return None
    return min(float(Context(prec=2, rounding=ROUND_CEILING).plus(Decimal(repr(value)))), sys.float_info.max)


@functools.cache
def _scope(checks: tuple[str, ...]) -> re.Pattern[str]:
    """As for pytest, a test or a file stands for all that it holds. Without `checks`, every check is in scope."""
    parents = [check for check in checks if "*" not in check]
    return pattern_of((*checks, *(f"{parent}{rest}" for parent in parents for rest in ("[*", "::*"))) or ("*",))


@functools.lru_cache(maxsize=4096)
def _quotation(error: str) -> re.Pattern[str]:
    """A number at either end must be the whole number: "2 bad weights" is no part of "142 bad weights"."""
    text = _single_spaced(error)
    before = r"(?<!\d)(?<!\d[.,])" if text[0].isdigit() else ""
    after = r"(?![.,]?\d|e[-+]\d)" if text[-1].isdigit() else ""
    return re.compile(before + re.escape(text) + after)


@functools.lru_cache(maxsize=4096)
def _single_spaced(text: str) -> str:
    return " ".join(text.split())

"""One known defect: where it is present, and which failures it explains. docs/developing.md explains the keys."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ascend_hil.defects.fixes import Fix
from ascend_hil.defects.predictions import (
    Failure,
    PredictedException,
    PredictedMeasurement,
    PredictedWeights,
    Symptom,
    Thrown,
)
from ascend_hil.defects.triggers import Trigger
from ascend_hil.evidence import KNOWN_ERROR, Mismatch, Reading
from ascend_hil.globs import matches_any
from ascend_hil.integrity.findings import Finding
from ascend_hil.record.model import Defect, Exposure, JobConditions, Subject
from ascend_hil.subjects.versions import all_hold, in_range

SEVERITIES = ("silent", "crash")
EXPOSURES = tuple(each.value for each in Exposure)


@dataclass(frozen=True)
class KnownDefect:
    id: str
    title: str
    severity: str
    open: bool  # stack `current`, `pinned` or `image` still has it
    checks: tuple[str, ...]  # ids below suites/, in which only * is special
    signature: str = ""  # for users' older entries: a regular expression over the message, in place of predictions
    affects: tuple[dict[str, str], ...] = ()  # any of these; each maps packages to version ranges that must all hold
    workaround: str = ""
    fixed_in: str | None = None
    link: str | None = None
    seen_in: str = "upstream"
    present_in_commits: tuple[str, ...] = ()
    absent_from_commits: tuple[str, ...] = ()
    stops_some_nodes: bool = False  # if true, other checks with this error still fail, and print the workaround
    measurements: tuple[PredictedMeasurement, ...] = ()
    weights: tuple[PredictedWeights, ...] = ()
    exceptions: tuple[PredictedException, ...] = ()
    values: tuple[dict[str, Any], ...] = ()  # what `expect` found
    requires: tuple[PredictedMeasurement, ...] = ()  # measurements that the check must also have made
    triggers: tuple[Trigger, ...] = ()  # any of these brings it into a user's job
    exposure: str = "option"
    harm: str = ""  # as a check or the reproducer measured it
    fix: Fix | None = None
    priority: int | None = None  # `doctor` names 1 first. For silent defects of log-probs, gradients or sent weights

    def shows_in(self, check_id: str) -> bool:
        return matches_id(self.checks, check_id)

    def explains(self, symptom: str) -> bool:
        """Whether the `signature`, if there is one, matches this message."""
        return bool(self.signature) and re.search(self.signature, symptom) is not None

    def predicts(self, failure: Failure) -> bool:
        """Every symptom must be a predicted one. One more makes it a different failure."""
        if self.signature:
            return bool(failure.messages) and all(map(self.explains, failure.messages))
        return bool(failure.symptoms) and not self.unexplained(failure)

    def unexplained(self, failure: Failure) -> Sequence[Symptom]:
        has_no_result = all(isinstance(symptom, Thrown) for symptom in failure.symptoms)
        required = [each for each in self.requires if not (has_no_result and each.quantity == KNOWN_ERROR)]
        if not all(any(map(needed.covers, failure.readings)) for needed in required):
            return failure.symptoms
        findings = [symptom for symptom in failure.symptoms if isinstance(symptom, Finding)]
        known = {finding for prediction in self.weights for finding in prediction.covered(findings)}
        return [symptom for symptom in failure.symptoms if not self._covers(symptom, known)]

    def _covers(self, symptom: Symptom, known: set[Finding]) -> bool:
        match symptom:
            case Reading():
                return any(prediction.covers(symptom) for prediction in self.measurements)
            case Finding():
                return symptom in known
            case Mismatch():
                return symptom.found in self.values
            case Thrown():
                return any(prediction.covers(symptom) for prediction in self.exceptions)

    def present_in(self, subjects: Iterable[Subject]) -> bool | None:
        """None where the versions cannot tell."""
        by_name = {subject.name: subject for subject in subjects}
        answers = [
            all_hold(self._holds(by_name.get(name), versions) for name, versions in ranges.items())
            for ranges in self.affects
        ]
        if True in answers:
            return True
        return None if None in answers else False

    def present_where_installed(self, subjects: Sequence[Subject]) -> bool | None:
        """As `present_in`, but a package that is not installed has no defects."""
        installed = {subject.name for subject in subjects}
        return any(ranges.keys() <= installed for ranges in self.affects) and self.present_in(subjects)

    def _holds(self, subject: Subject | None, versions: str) -> bool | None:
        if subject is None:
            return None
        # A commit outranks a version: the transformers pin calls itself 5.3.0.dev0, and has a fix that 5.3.0 lacks.
        if subject.commit and subject.commit.startswith(self.absent_from_commits):
            return False
        if subject.commit and subject.commit.startswith(self.present_in_commits):
            return True
        return in_range(subject.version, versions)

    def summary(self) -> Defect:
        """What a record keeps of it."""
        named = dict.fromkeys(name for ranges in self.affects for name in ranges)
        return Defect(
            self.id,
            self.title,
            self.severity,
            self.open,
            self.workaround,
            self.fixed_in,
            self.link,
            self.seen_in,
            Exposure(self.exposure),
            self.harm,
            packages=tuple(name for name in named if all(name in ranges for ranges in self.affects)),
            triggers=tuple(JobConditions(each.when, each.generations, each.only_with) for each in self.triggers),
        )


def matches_id(globs: tuple[str, ...], check_id: str) -> bool:
    return matches_any(globs, check_id.removeprefix("suites/"))


def identify(
    defects: Iterable[KnownDefect], check_id: str, symptoms: Failure | Sequence[str], subjects: Sequence[Subject]
) -> KnownDefect | None:
    """The defect that predicts every symptom. Plain messages can match only a `signature`."""
    failure = symptoms if isinstance(symptoms, Failure) else Failure(messages=symptoms)
    matches = [defect for defect in _suspects(defects, check_id, subjects) if defect.predicts(failure)]
    # A release that has a fixed defect must fail, even where an open one looks the same.
    return min(matches, key=lambda d: (d.present_in(subjects) is None, d.open), default=None)


def identify_all(
    defects: Sequence[KnownDefect], check_id: str, failure: Failure, subjects: Sequence[Subject]
) -> list[KnownDefect]:
    """As `identify`, but an old release may show several fixed defects in one check. They come in the list's order.

    An open defect may show beside them. It is not named, since it excuses a check only when it is alone.
    """
    if single := identify(defects, check_id, failure, subjects):
        return [single]
    shown = []
    for defect in sorted(_suspects(defects, check_id, subjects), key=lambda each: each.open):
        left = defect.unexplained(failure)
        if len(left) < len(failure.symptoms):
            shown.append(defect)
            failure = replace(failure, symptoms=left)
    return [] if failure.symptoms else [defect for defect in shown if not defect.open]


def resembled(defects: Iterable[KnownDefect], failure: Failure) -> KnownDefect | None:
    """A defect whose workaround is worth trying, though it does not excuse this check."""
    return next((defect for defect in defects if defect.stops_some_nodes and defect.predicts(failure)), None)


def predicted(defects: Iterable[KnownDefect], check_id: str, subjects: Sequence[Subject]) -> tuple[str, ...]:
    return tuple(d.id for d in defects if d.shows_in(check_id) and d.present_in(subjects))


def _suspects(defects: Iterable[KnownDefect], check_id: str, subjects: Sequence[Subject]) -> list[KnownDefect]:
    return [defect for defect in defects if defect.shows_in(check_id) and defect.present_in(subjects) is not False]

"""From the exception that ended a check to its outcome, whose fault that is, and which known defect it shows."""

import dataclasses
from collections.abc import Sequence

import pytest

from ascend_hil import defects
from ascend_hil.defects import Failure, KnownDefect, Thrown
from ascend_hil.defects.predictions import Symptom
from ascend_hil.errors import HilError, NotApplicable, NotCovered, NotRun, Unmet
from ascend_hil.evidence import Evidence, LimitsExceeded, Mismatch
from ascend_hil.integrity.findings import WeightsDiffer
from ascend_hil.plugin.state import Session
from ascend_hil.ranks.blame import origin_of
from ascend_hil.ranks.failures import Raced, RankCrashed, RankError, RankFailure, RankTimedOut
from ascend_hil.ranks.races import Race
from ascend_hil.record.model import Check, Fault, Outcome, Raise, Subject
from ascend_hil.subjects.versions import is_release

_OUTCOMES: tuple[tuple[type[BaseException], Outcome, Fault | None], ...] = (
    (NotCovered, Outcome.NOT_COVERED, None),
    (NotApplicable, Outcome.NOT_APPLICABLE, None),
    (Unmet, Outcome.SKIPPED, None),
    (pytest.skip.Exception, Outcome.SKIPPED, None),
    (NotRun, Outcome.NOT_RUN, Fault.ENVIRONMENT),
    (HilError, Outcome.ERROR, Fault.ENVIRONMENT),
    (RankCrashed, Outcome.CRASHED, Fault.SUBJECT),
    (RankTimedOut, Outcome.TIMED_OUT, Fault.SUBJECT),
    (RankError, Outcome.FAILED, Fault.SUBJECT),
    (Raced, Outcome.FAILED, Fault.SUBJECT),
    (AssertionError, Outcome.FAILED, Fault.SUBJECT),
    (pytest.xfail.Exception, Outcome.ERROR, Fault.HARNESS),  # only a known defect may expect a failure
    (pytest.fail.Exception, Outcome.FAILED, Fault.SUBJECT),
    (BaseException, Outcome.ERROR, Fault.HARNESS),
)

SEE_THE_FIRST = "See the first failure"


def outcome_of(error: BaseException) -> tuple[Outcome, Fault | None]:
    if isinstance(error, RankFailure) and error.fault is not Fault.SUBJECT:
        return Outcome.ERROR, error.fault
    return next((outcome, fault) for kind, outcome, fault in _OUTCOMES if isinstance(error, kind))


def raise_of(error: BaseException) -> Raise | None:
    if isinstance(error, Raced):
        return _raise_of_race(error.first)
    if isinstance(error, RankError):
        return Raise(error.raised.kind, error.raised.origin)
    if isinstance(error, LimitsExceeded):
        return None
    return Raise(type(error).__name__, origin_of(error), _findings(error))


def message_of(error: BaseException) -> str:
    plain = isinstance(error, HilError | RankFailure | AssertionError | pytest.skip.Exception | pytest.fail.Exception)
    return str(error) if plain and str(error) else f"{type(error).__name__}: {error}"


class SharedFailures:
    """One cause is one failure: a moved API, or a launch that hangs. The later checks that meet it are not run."""

    def __init__(self) -> None:
        self._first: dict[str, Check] = {}

    def counted_once(self, check: Check, shared: str | None) -> Check:
        first = self._first.setdefault(shared, check) if shared else check
        if first is check:
            return check
        return dataclasses.replace(
            check,
            outcome=Outcome.NOT_RUN,
            fault=None if check.fault is Fault.SUBJECT else check.fault,
            message=f"{check.message}\n{SEE_THE_FIRST}, {first.id}.",
            traceback="",
            raised=None,
            defect=None,
        )


def attribute(
    session: Session, check: Check, evidence: Evidence, error: BaseException, *, runxfail: bool = False
) -> KnownDefect | None:
    """Completes the outcome and message of a failed check, whose `fault` and `raised` are already set."""
    failure, shown = _as_failure(check, evidence, error), []
    if check.fault is Fault.SUBJECT:
        shown = defects.identify_all(session.defects, check.id, failure, session.subjects)
        if not shown:
            alone = [it for it in session.defects if it.shows_in(check.id) and it.predicts(failure)]
            found = alone or defects.identify_all(session.defects, check.id, failure, subjects=())
            check.resembles = tuple(it.id for it in found)
    if not shown:
        similar = defects.resembled(session.defects, failure)
        hints = [f"This looks like the known defect {similar.id}. {similar.workaround}"] if similar else []
        check.message = "\n".join([check.message, *(hints or getattr(error, "__notes__", []))])
        return None
    check.defect = shown[0].id
    if shown[0].open and not runxfail:
        check.outcome = Outcome.KNOWN_DEFECT
    else:
        check.message = "\n".join([*(advice(defect, session.subjects) for defect in shown), check.message])
    return shown[0]


def advice(defect: KnownDefect, subjects: Sequence[Subject]) -> str:
    """Only a release can move to another. A development version's number may be above that of the fix."""
    what = f"{defect.title} (known defect {defect.id})."
    if defect.open:
        return f"With --runxfail this is a failure: {what}"
    affected = [subject for subject in subjects if any(subject.name in ranges for ranges in defect.affects)]
    if all(is_release(subject.version) for subject in affected):
        return f"Move to {defect.fixed_in}: {what}"
    link = f" ({defect.link})" if defect.link else ""
    return f"This development version lacks the fix that came with {defect.fixed_in}{link}: {what}"


def _raise_of_race(race: Race) -> Raise:
    return Raise("Race", race.origin)


def _findings(error: BaseException) -> tuple[str, ...]:
    if isinstance(error, WeightsDiffer):
        return tuple(sorted({f"{finding.name}: {finding.look}" for finding in error.findings}))
    return tuple(f"{name}: {value}" for name, value in error.found.items()) if isinstance(error, Mismatch) else ()


def _as_failure(check: Check, evidence: Evidence, error: BaseException) -> Failure:
    measure = evidence.measure
    messages = measure.breaches() if isinstance(error, LimitsExceeded) else [str(error), *measure.breaches()]
    races = [Thrown(_raise_of_race(race), race.summary) for race in evidence.races]
    symptoms = [*_symptoms_in(check, error), *measure.over_limit(), *races]
    return Failure(symptoms, measure.readings(), [*messages, *(race.text for race in races)])


def _symptoms_in(check: Check, error: BaseException) -> Sequence[Symptom]:
    match error:
        case LimitsExceeded() | Raced():
            return []
        case WeightsDiffer():
            return error.findings
        case Mismatch():
            return [error]
    return [Thrown(check.raised, str(error))]

"""Says which known defect a failure is, and which ones a pass contradicts."""

from collections.abc import Sequence

from ascend_hil import defects
from ascend_hil.defects import Failure, KnownDefect, Thrown
from ascend_hil.defects.predictions import Symptom
from ascend_hil.defects.versions import is_release
from ascend_hil.evidence import Evidence, LimitsExceeded, Mismatch
from ascend_hil.integrity.findings import WeightsDiffer
from ascend_hil.plugin.outcomes import raise_of_race
from ascend_hil.plugin.state import Session
from ascend_hil.ranks.failures import Raced
from ascend_hil.record.model import Check, Fault, Outcome, Subject


def attribute(
    session: Session, check: Check, evidence: Evidence, error: BaseException, *, runxfail: bool = False
) -> KnownDefect | None:
    """Completes the outcome and message of a failed check, whose `fault` and `raised` are already set."""
    failure, shown = _failure(check, evidence, error), []
    if check.fault is Fault.SUBJECT:
        shown = defects.identify_all(session.defects, check.id, failure, session.subjects)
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


def contradicted(session: Session, check: Check) -> tuple[str, ...]:
    """The defects that predicted a failure of this check, which passed."""
    return defects.predicted(session.defects, check.id, session.subjects)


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


def _failure(check: Check, evidence: Evidence, error: BaseException) -> Failure:
    measure = evidence.measure
    messages = measure.breaches() if isinstance(error, LimitsExceeded) else [str(error), *measure.breaches()]
    races = [Thrown(raise_of_race(race), race.summary) for race in evidence.races]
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

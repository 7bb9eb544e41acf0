"""Says which known defect a failure is, and which ones a pass contradicts."""

from ascend_hil import defects
from ascend_hil.evidence import Evidence, LimitsExceeded
from ascend_hil.plugin.state import Session
from ascend_hil.record.model import Check, Fault, Outcome


def attribute(session: Session, check: Check, evidence: Evidence, error: BaseException) -> defects.KnownDefect | None:
    """Completes the outcome and message of a failed check, whose `fault` and `raised` are already set."""
    breaches = evidence.measure.breaches()
    symptoms = breaches if isinstance(error, LimitsExceeded) else [str(error), *breaches]
    defect = None
    if check.fault is Fault.SUBJECT:
        defect = defects.identify(session.defects, check.id, symptoms, session.subjects)
    if defect:
        check.defect = defect.id
        if defect.open:
            check.outcome = Outcome.KNOWN_DEFECT
        else:
            check.message = f"Move to {defect.fixed_in}: {defect.title} (known defect {defect.id}).\n{check.message}"
    elif similar := defects.resembled(session.defects, check.message):
        check.message += f"\nThis looks like the known defect {similar.id}. {similar.workaround}"
    else:
        check.message = "\n".join([check.message, *getattr(error, "__notes__", ())])
    return defect


def contradicted(session: Session, check: Check) -> tuple[str, ...]:
    """The defects that predicted a failure of this check, which passed."""
    return defects.predicted(session.defects, check.id, session.subjects)

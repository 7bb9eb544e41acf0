"""Whether the cause for which a check was not judged is true of its run, and acceptable to the policy."""

from ascend_hil.errors import Cause, Excuse
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.record.model import Check, Outcome, Run, Subject
from ascend_hil.subjects.packages import published_name
from ascend_hil.subjects.versions import base_release


def is_excused(entry: RequiredCheck, check: Check, run: Run, policy: Policy, judged_earlier: bool) -> bool:
    """`judged_earlier` says that the base run or the last release had a result for this check."""
    excuse = check.excuse or Excuse()
    subject = next((subject for subject in run.subjects if subject.name == excuse.subject), None)
    if check.outcome is Outcome.NOT_APPLICABLE:
        # A feature that an earlier run had has been removed, which is no reason to stop asking for it.
        return policy.not_applicable is Rule.SHOW and not judged_earlier and _does_not_apply(entry, excuse, subject)
    if may_be_absent(entry, check, policy):
        return subject is None or not judged_earlier  # an installed subject has lost a part that it had
    return check.outcome is Outcome.NOT_COVERED and excuse.cause is Cause.STAND_IN and _is_its_pin(entry, subject)


def may_be_absent(entry: RequiredCheck, check: Check, policy: Policy) -> bool:
    """The check lacked an optional subject that the policy names."""
    excuse = check.excuse or Excuse()
    return (
        check.outcome is Outcome.NOT_COVERED
        and excuse.cause is Cause.SUBJECT_ABSENT
        and excuse.subject in {published_name(name) for name in entry.needs.optional if name in policy.may_be_absent}
    )


def _does_not_apply(entry: RequiredCheck, excuse: Excuse, subject: Subject | None) -> bool:
    match excuse.cause:
        case Cause.RELEASE_TOO_OLD:
            found, since = base_release(subject.version if subject else None), base_release(excuse.since)
            return found is not None and since is not None and found < since
        case Cause.NOT_IN_STACK:
            return entry.area == "stack"
        case Cause.NODE_LACKS_FEATURE:
            return entry.area == "ipc"  # on a node without IPC, verl's weights go through shared memory
    return False


def _is_its_pin(entry: RequiredCheck, subject: Subject | None) -> bool:
    if subject is None or not subject.stand_in_for:
        return False
    return entry.area == "stack" and entry.id.endswith(f"[{entry.generation}-{subject.name}]")

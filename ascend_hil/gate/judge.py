"""What all the attempts at one check amount to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.gate.must_pass import Entry
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.gate.verdict import Finding, Verdict
from ascend_hil.gate.waivers import Waiver, WaiverBook
from ascend_hil.record.compare import signature
from ascend_hil.record.model import FAILURES, JUDGED, Check, Defect, Outcome, Run
from ascend_hil.report import facts
from ascend_hil.text import one_line


@dataclass(frozen=True, slots=True)
class Attempt:
    run: Run
    check: Check
    counts: bool  # false if its run is set aside, or it was mocked where hardware is required

    @property
    def open_defect(self) -> Defect | None:
        if self.check.outcome is not Outcome.KNOWN_DEFECT:
            return None
        return next((defect for defect in self.run.defects if defect.id == self.check.defect and defect.open), None)

    @property
    def failed(self) -> bool:
        """The gate holds measurements to their limits itself, and believes no defect that the record lacks."""
        if self.check.outcome is Outcome.PASSED:
            return not all(measurement.within_limit for measurement in self.check.measurements)
        if self.check.outcome is Outcome.KNOWN_DEFECT:
            return self.open_defect is None
        return self.check.outcome in FAILURES

    @property
    def passed(self) -> bool:
        return self.counts and self.check.outcome is Outcome.PASSED and not self.failed


@dataclass(frozen=True)
class Judge:
    policy: Policy
    waivers: WaiverBook
    base: dict[tuple[str, str], list[Check]]  # by generation and id
    judged_earlier: frozenset[tuple[str, str]]  # the same keys, for the base run and the last release

    def findings(self, entry: Entry | None, attempts: Sequence[Attempt]) -> Iterator[Finding]:
        """`entry` is None for a check that the policy does not require; its failure counts all the same."""
        for index, attempt in enumerate(attempts):
            if attempt.failed:
                yield self._failure(attempt, attempts[index + 1 :])
            elif attempt.counts and (defect := attempt.open_defect):
                yield self._open_defect(attempt.check, defect)
        judged = [a for a in attempts if a.counts and a.check.outcome in JUDGED]
        if entry and not judged:
            yield self._gap(entry, attempts)
        elif judged and any(attempt.check.outcome is Outcome.INTERRUPTED for attempt in attempts):
            yield Finding(Verdict.PASS, "interrupted", "in one attempt, and finished in another", (judged[0].check.id,))

    def _failure(self, attempt: Attempt, later: Sequence[Attempt]) -> Finding:
        check, ids = attempt.check, (attempt.check.id,)
        kind = facts.words(check.outcome) if check.outcome in FAILURES else "failed"
        text = facts.cause(check) or _over_limit(check) or "no message"
        if any(other.passed and other.check.hardware >= check.hardware for other in later):
            kind += ", then passed"
            if self.policy.pass_after_failure is Rule.SHOW:
                return Finding(Verdict.PASS, kind, text, ids)
        if self._base_had(check):
            return Finding(Verdict.PASS, f"{kind}, as in the base run", text, ids)
        return _unless_waived(self.waivers.for_failure(check), Finding(Verdict.FAIL, kind, text, ids))

    def _open_defect(self, check: Check, defect: Defect) -> Finding:
        text = f"{defect.id} ({facts.severity(defect)}): {defect.title}"
        if defect.severity == "silent" and self.policy.silent_defect is Rule.REFUSE:
            waiver = self.waivers.for_failure(check)
            kind = "open defect" if waiver else "open defect without a waiver"
            return _unless_waived(waiver, Finding(Verdict.FAIL, kind, text, (check.id,)))
        return Finding(Verdict.PASS, "open defect", text, (check.id,))

    def _gap(self, entry: Entry, attempts: Sequence[Attempt]) -> Finding:
        ids, counted = (entry.id,), [attempt for attempt in attempts if attempt.counts]
        for attempt in counted:
            kind, text = facts.words(attempt.check.outcome), one_line(attempt.check.message)
            if self._may_go_unjudged(entry, attempt):
                return Finding(Verdict.PASS, kind, text, ids)
            if attempt.check.outcome in facts.NOT_JUDGED and self._base_had(attempt.check):
                return Finding(Verdict.PASS, f"{kind}, as in the base run", text, ids)
        if counted:
            kind, text = facts.words(counted[-1].check.outcome), one_line(counted[-1].check.message)
        elif attempts:
            kind, text = "does not count", "the result is from a run that is set aside, or not from hardware"
        else:
            kind, text = "absent", "required, and deselected or never collected"
        gap = Finding(Verdict.TOO_LITTLE_EVIDENCE, kind, text, ids)
        return _unless_waived(self.waivers.for_gap(entry.generation, entry.id), gap)

    def _may_go_unjudged(self, entry: Entry, attempt: Attempt) -> bool:
        if attempt.check.outcome is Outcome.NOT_APPLICABLE:
            # A feature that an earlier run had has been removed, which is no reason to stop asking for it.
            removed = (entry.generation, entry.id) in self.judged_earlier
            return self.policy.not_applicable is Rule.SHOW and not removed
        if attempt.check.outcome is not Outcome.NOT_COVERED:
            return False
        optional = set(entry.needs.optional)
        stand_in = any(subject.stand_in_for for subject in attempt.run.subjects)
        return optional <= set(self.policy.may_be_absent) and (bool(optional) or stand_in)

    def _base_had(self, check: Check) -> bool:
        return any(signature(old) == signature(check) for old in self.base.get((check.generation, check.id), ()))


def _over_limit(check: Check) -> str:
    return "; ".join(f"{m.name} is {facts.describe_measurement(m)}" for m in check.measurements if not m.within_limit)


def _unless_waived(waiver: Waiver | None, finding: Finding) -> Finding:
    if waiver is None:
        return finding
    return Finding(Verdict.PASS_WITH_WAIVERS, f"{finding.kind}, waived by {waiver.owner}", finding.text, finding.checks)

"""What all the attempts at one check amount to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.gate.earlier import Earlier
from ascend_hil.gate.excuses import is_excused, may_be_absent
from ascend_hil.gate.must_pass import Entry
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.gate.verdict import Finding, Topic, Verdict
from ascend_hil.gate.waivers import Waiver, WaiverBook
from ascend_hil.record.describe import cause, describe_measurement, severity, words
from ascend_hil.record.model import FAILURES, JUDGED, Check, Defect, Measurement, Outcome, Run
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
        """The gate checks measurements against their limits itself, and believes no defect that the record lacks."""
        if self.check.outcome is Outcome.KNOWN_DEFECT:
            return self.open_defect is None
        return self.check.outcome in FAILURES or bool(self.check.breaches)

    @property
    def judged(self) -> bool:
        return self.counts and self.check.outcome in JUDGED

    @property
    def passed(self) -> bool:
        return self.counts and self.check.outcome is Outcome.PASSED and not self.failed


@dataclass(frozen=True)
class Judge:
    policy: Policy
    waivers: WaiverBook
    base: Earlier | None
    previous: Earlier

    def findings(self, entry: Entry | None, attempts: Sequence[Attempt]) -> Iterator[Finding]:
        """`entry` is None for a check that the policy does not require; its failure counts all the same."""
        # By whether it was on hardware, the position of the last pass.
        last_pass = {attempt.check.hardware: index for index, attempt in enumerate(attempts) if attempt.passed}
        for index, attempt in enumerate(attempts):
            if attempt.failed:
                later = max(last_pass.get(True, -1), last_pass.get(attempt.check.hardware, -1))
                yield self._failure(attempt, then_passed=later > index)
            elif attempt.counts and (defect := attempt.open_defect):
                yield self._open_defect(attempt, defect)
        judged = [attempt for attempt in attempts if attempt.judged]
        if entry and not judged:
            yield self._gap(entry, attempts)
        elif judged and any(attempt.check.outcome is Outcome.INTERRUPTED for attempt in attempts):
            yield Finding(Verdict.PASS, "interrupted", "in one attempt, and finished in another", (judged[0].check.id,))

    def empty_area(self, checks: Sequence[tuple[Entry, Sequence[Attempt]]]) -> Finding | None:
        """For an area with nothing judged. Only the policy or a waiver can do without all of its checks."""
        needed = [
            entry
            for entry, attempts in checks
            if not any(a.counts and may_be_absent(entry, a.check, self.policy) for a in attempts)
        ]
        if not needed:
            return None
        text = f"no required check of {needed[0].area} was judged; run them, or leave it out of the policy's `areas`"
        finding = Finding(Verdict.TOO_LITTLE_EVIDENCE, "area not judged", text)
        waivers = [self.waivers.for_gap(entry.generation, entry.id) for entry in needed]
        return _unless_waived(waivers[0] if all(waivers) else None, finding)

    def judged_earlier(self, entry: Entry) -> bool:
        return any(runs and runs.judged(entry.generation, entry.id) for runs in (self.base, self.previous))

    def _failure(self, attempt: Attempt, then_passed: bool) -> Finding:
        check, ids = attempt.check, (attempt.check.id,)
        kind, topic = (words(check.outcome), Topic.FAILURE) if check.outcome in FAILURES else ("failed", Topic.OTHER)
        text = cause(check) or _describe(check.breaches) or "no message"
        if then_passed:
            kind, topic = f"{kind}, then passed", Topic.OTHER
            if self.policy.pass_after_failure is Rule.SHOW:
                return Finding(Verdict.PASS, kind, text, ids)
        if grown := self._grown(attempt):
            return self._growth(check, kind, grown)
        if self.base and self.base.had_failure(attempt.run, check):
            return Finding(Verdict.PASS, f"{kind}, as in the base run", text, ids)
        return _unless_waived(self.waivers.for_failure(check), Finding(Verdict.FAIL, kind, text, ids, topic))

    def _open_defect(self, attempt: Attempt, defect: Defect) -> Finding:
        run, check, ids = attempt.run, attempt.check, (attempt.check.id,)
        text = f"{defect.id} ({severity(defect)}): {defect.title}"
        if grown := self._grown(attempt):
            return self._growth(check, f"open defect {defect.id}", grown)
        for earlier, name in ((self.base, "the base run"), (self.previous, "the last release")):
            if earlier and earlier.knows(run, check) and not earlier.had_failure(run, check):
                finding = Finding(Verdict.FAIL, f"open defect that {name} did not have", text, ids)
                return _unless_waived(self.waivers.for_failure(check), finding)
        if defect.silent and self.policy.silent_defect is Rule.REFUSE:
            waiver = self.waivers.for_failure(check)
            kind = "open defect" if waiver else "open defect without a waiver"
            return _unless_waived(waiver, Finding(Verdict.FAIL, kind, text, ids))
        if self.base and not self.base.knows(run, check):
            finding = Finding(Verdict.TOO_LITTLE_EVIDENCE, "open defect in a check that the base run lacks", text, ids)
            return _unless_waived(self.waivers.for_failure(check), finding)
        return Finding(Verdict.PASS, "open defect", text, ids, Topic.OPEN_DEFECT)

    def _grown(self, attempt: Attempt) -> list[Measurement]:
        since_base = self.base.grown(attempt.run, attempt.check) if self.base else []
        return since_base or self.previous.grown(attempt.run, attempt.check)

    def _growth(self, check: Check, kind: str, grown: list[Measurement]) -> Finding:
        finding = Finding(Verdict.FAIL, f"{kind}, with an error that grew", _describe(grown), (check.id,))
        return _unless_waived(self.waivers.for_failure(check, grown), finding)

    def _gap(self, entry: Entry, attempts: Sequence[Attempt]) -> Finding:
        ids, counted = (entry.id,), [attempt for attempt in attempts if attempt.counts]
        for attempt in counted:
            kind, text = words(attempt.check.outcome), one_line(attempt.check.message)
            if is_excused(entry, attempt.check, attempt.run, self.policy, self.judged_earlier(entry)):
                return Finding(Verdict.PASS, kind, text, ids, Topic.EXCUSE)
            if self.base and self.base.had_gap(attempt.run, attempt.check):
                return Finding(Verdict.PASS, f"{kind}, as in the base run", text, ids)
        if counted:
            kind, text = words(counted[-1].check.outcome), one_line(counted[-1].check.message)
        elif attempts:
            kind, text = "does not count", "the result is from a run that is set aside, or not from hardware"
        else:
            kind, text = "absent", "required, and deselected or never collected"
        gap = Finding(Verdict.TOO_LITTLE_EVIDENCE, kind, text, ids)
        return _unless_waived(self.waivers.for_gap(entry.generation, entry.id), gap)


def _describe(breaches: Sequence[Measurement]) -> str:
    return "; ".join(f"{breach.name} is {describe_measurement(breach)}" for breach in breaches)


def _unless_waived(waiver: Waiver | None, finding: Finding) -> Finding:
    if waiver is None:
        return finding
    return Finding(Verdict.PASS_WITH_WAIVERS, f"{finding.kind}, waived by {waiver.owner}", finding.text, finding.checks)

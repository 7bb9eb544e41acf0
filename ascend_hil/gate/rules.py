"""What a policy, its waivers and earlier runs make of the failures and gaps of one generation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ascend_hil.errors import Cause, Excuse
from ascend_hil.gate.consistency import node_and_model
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.gate.recipes import ShippedRecipes
from ascend_hil.gate.waivers import Waiver, WaiverBook
from ascend_hil.record.compare import effect_of, grown_breaches
from ascend_hil.record.describe import describe_breaches, words
from ascend_hil.record.model import JUDGED, Check, Defect, Measurement, Outcome, Run, Subject
from ascend_hil.record.question import Effect, Requirement
from ascend_hil.record.rule import Attempt, Objection, Rules, Topic, Verdict, gap
from ascend_hil.subjects.packages import published_name
from ascend_hil.subjects.versions import base_release
from ascend_hil.text import Phrase, one_line, translatable


class EarlierRuns:
    """What the base of a pull request, or the last release, showed.

    A result is compared only with those of the same model, and simulated with simulated.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        self._results: dict[tuple[str, str], list[tuple[Run, Check]]] = defaultdict(list)
        for run in runs:
            for check in run.checks:
                self._results[check.generation, check.id].append((run, check))

    def judged(self, generation: str, check_id: str) -> bool:
        """On any node, with any model."""
        return any(old.outcome in JUDGED for _, old in self._results.get((generation, check_id), ()))

    def knows(self, run: Run, check: Check) -> bool:
        """Whether these runs show how the subject did in this check, if only that it lacked the feature."""
        return any(
            old.outcome in JUDGED or old.outcome is Outcome.NOT_APPLICABLE for old in self._comparable(run, check)
        )

    def had_failure(self, run: Run, check: Check) -> bool:
        return any(effect_of(old, check) is Effect.STILL_FAILING for old in self._comparable(run, check))

    def excuses(self, run: Run, check: Check, effect: Effect) -> bool:
        """Only on the very same kind of node: a failure under another driver may have another cause."""
        return any(
            effect_of(old, check) is effect
            and node_and_model(other, check.generation) == node_and_model(run, check.generation)
            for other, old in self._results.get((check.generation, check.id), ())
        )

    def grown(self, run: Run, check: Check) -> list[Measurement]:
        """The errors that are larger than in every earlier failure that had errors."""
        each = [grown_breaches(old, check) for old in self._comparable(run, check) if old.breaches]
        return each[0] if each and all(each) else []

    def _comparable(self, run: Run, check: Check) -> list[Check]:
        results = self._results.get((check.generation, check.id), ())
        return [old for other, old in results if _setting(other) == _setting(run)]


@dataclass(frozen=True)
class PolicyRules(Rules):
    generation: str
    required: Mapping[str, RequiredCheck]  # by check id
    admitted: Sequence[Run]
    policy: Policy
    waivers: WaiverBook
    base: EarlierRuns | None
    previous: EarlierRuns
    shipped: ShippedRecipes | None = None

    def includes(self, check: Check) -> bool:
        return check.generation == self.generation

    def accepts(self, run: Run) -> bool:
        return any(run is admitted for admitted in self.admitted)

    def counts(self, run: Run, check: Check) -> bool:
        # A mocked case, or one that uses no device, can offer no more than having run on a lab node.
        needs = self.required.get(check.id, check).needs
        return self.accepts(run) and (check.hardware or needs.mocked or needs.devices == 0 or not self.policy.hardware)

    def on_failure(self, finding: Objection, attempt: Attempt, later: Sequence[Attempt]) -> Objection:
        check = attempt.check
        finding = replace(finding, at_best=Verdict.FAIL)  # an error too, since completing the run would not erase it
        if any(each.passed and self._same_conditions(each, attempt) for each in later):
            finding = replace(
                finding, kind=Phrase("{kind}, then passed", kind=translatable(finding.kind)), topic=Topic.OTHER
            )
            if self.policy.pass_after_failure is Rule.SHOW:
                return replace(finding, at_best=Verdict.PASS)
        if grown := self._grown(attempt):
            return self._growth(check, finding.kind, grown)
        if self.base and self.base.excuses(attempt.run, check, Effect.STILL_FAILING):
            return Objection(Verdict.PASS, _as_in_the_base(finding.kind), finding.text, finding.checks)
        return _unless_waived(self.waivers.for_failure(check), finding)

    def on_known_defect(self, finding: Objection, attempt: Attempt, defect: Defect) -> Objection:
        run, check = attempt.run, attempt.check
        if grown := self._grown(attempt):
            return self._growth(check, Phrase("open defect {id}", id=defect.id), grown)
        unmet = False
        if self.shipped and defect.changes_results:
            if why := self.shipped.why_it_counts(run, self.generation, defect):
                finding = replace(finding, text=Phrase("{defect}; {why}", defect=finding.text, why=translatable(why)))
            else:
                unmet = True
        previous = None if defect.latent or unmet else self.previous  # but no change may bring it in
        for earlier, name in ((self.base, "the base run"), (previous, "the last release")):
            if earlier and earlier.knows(run, check) and not earlier.had_failure(run, check):
                finding = replace(finding, kind=f"open defect that {name} did not have")
                return _unless_waived(self.waivers.for_failure(check), finding)
        if defect.changes_results and not unmet and self.policy.silent_defect is Rule.REFUSE:
            waiver = self.waivers.for_failure(check)
            return _unless_waived(waiver, finding) if waiver else replace(finding, kind="open defect without a waiver")
        if self.base and not self.base.knows(run, check):
            kind = "open defect in a check that the base run lacks"
            finding = replace(finding, at_best=Verdict.TOO_LITTLE_EVIDENCE, kind=kind)
            return _unless_waived(self.waivers.for_failure(check), finding)
        if unmet:
            kind = "open defect that no listed recipe can meet"
            return replace(finding, at_best=Verdict.PASS, kind=kind, topic=Topic.UNMET_DEFECT)
        return replace(finding, at_best=Verdict.PASS, topic=Topic.OPEN_DEFECT)

    def on_missing_result(self, finding: Objection, check_id: str, attempts: Sequence[Attempt]) -> Objection:
        judged_earlier = any(runs and runs.judged(self.generation, check_id) for runs in (self.base, self.previous))
        for attempt in (attempt for attempt in attempts if attempt.counts):
            kind, text = words(attempt.check.outcome), one_line(attempt.check.message)
            if _is_excused(self.required[check_id], attempt.check, attempt.run, self.policy, judged_earlier):
                return Objection(Verdict.PASS, kind, text, finding.checks, Topic.EXCUSE)
            if self.base and self.base.excuses(attempt.run, attempt.check, Effect.STILL_EXCUSED):
                return Objection(Verdict.PASS, _as_in_the_base(kind), text, finding.checks)
        return _unless_waived(self.waivers.for_gap(self.generation, check_id), finding)

    def on_nothing_judged(
        self, finding: Objection, requirement: Requirement, attempts: Mapping[str, Sequence[Attempt]]
    ) -> Objection | None:
        """Only the policy or a waiver can do without all the checks of an area."""
        needed = [check_id for check_id in requirement.judged_by if not any(map(self._may_lack, attempts[check_id]))]
        if not needed:
            return None
        text = Phrase(
            "no required check of {area} was judged; run them, or leave it out of the policy's `areas`",
            area=requirement.name,
        )
        waivers = [self.waivers.for_gap(self.generation, check_id) for check_id in needed]
        return _unless_waived(waivers[0] if all(waivers) else None, gap("area not judged", text))

    def _same_conditions(self, one: Attempt, other: Attempt) -> bool:
        return node_and_model(one.run, self.generation) == node_and_model(other.run, self.generation)

    def _may_lack(self, attempt: Attempt) -> bool:
        return attempt.counts and _may_be_absent(self.required[attempt.check.id], attempt.check, self.policy)

    def _grown(self, attempt: Attempt) -> list[Measurement]:
        since_base = self.base.grown(attempt.run, attempt.check) if self.base else []
        return since_base or self.previous.grown(attempt.run, attempt.check)

    def _growth(self, check: Check, kind: str, grown: list[Measurement]) -> Objection:
        kind = Phrase("{kind}, with an error that grew", kind=translatable(kind))
        finding = Objection(Verdict.FAIL, kind, describe_breaches(grown), (check.id,))
        return _unless_waived(self.waivers.for_failure(check, grown), finding)


def _setting(run: Run) -> tuple[str | None, bool]:
    return run.model, any(node.simulated for node in run.nodes)


def _as_in_the_base(kind: str) -> str:
    return Phrase("{kind}, as in the base run", kind=translatable(kind))


def _unless_waived(waiver: Waiver | None, finding: Objection) -> Objection:
    if waiver is None:
        return finding
    kind = Phrase("{kind}, waived by {owner}", kind=translatable(finding.kind), owner=waiver.owner)
    return replace(finding, at_best=Verdict.PASS_WITH_WAIVERS, kind=kind, topic=Topic.OTHER)


def _is_excused(entry: RequiredCheck, check: Check, run: Run, policy: Policy, judged_earlier: bool) -> bool:
    """Whether the cause for which a check was not judged is true of its run, and acceptable to the policy.

    `judged_earlier` says that the base run or the last release had a result for this check.
    """
    excuse = check.excuse or Excuse()
    subject = next((subject for subject in run.subjects if subject.name == excuse.subject), None)
    if check.outcome is Outcome.NOT_APPLICABLE:
        # A feature that an earlier run had has been removed, which is no reason to stop asking for it.
        return policy.not_applicable is Rule.SHOW and not judged_earlier and _does_not_apply(entry, excuse, subject)
    if _may_be_absent(entry, check, policy):
        return subject is None or not judged_earlier  # an installed subject has lost a part that it had
    return check.outcome is Outcome.NOT_COVERED and excuse.cause is Cause.STAND_IN and _is_its_pin(entry, subject)


def _may_be_absent(entry: RequiredCheck, check: Check, policy: Policy) -> bool:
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

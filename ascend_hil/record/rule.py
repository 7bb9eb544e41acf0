"""The one rule for every answer: `judge` derives a verdict from a list of requirements and the records.

A yes needs all of these:

- a run that ended normally, and every result that the runs planned;
- no failure, also in a check that nothing requires;
- for each requirement, a result from each of its checks, and one check that judged the subject;
- at least one required check that passed.

Questions differ only in their `Rules`, which may excuse a failure or a gap.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from ascend_hil.record.describe import cause, describe_breaches, severity, words
from ascend_hil.record.model import FAILURES, JUDGED, Check, Defect, Outcome, Run
from ascend_hil.record.question import Requirement
from ascend_hil.text import Phrase, one_line, translatable


class Verdict(StrEnum):
    """From worst to best. A page says "No", "Not fully checked", and "Yes" for the last two."""

    FAIL = "fail"
    TOO_LITTLE_EVIDENCE = "too little evidence"
    PASS_WITH_WAIVERS = "pass with waivers"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def is_yes(self) -> bool:
        return self in (Verdict.PASS, Verdict.PASS_WITH_WAIVERS)


class Topic(StrEnum):
    """What a finding is about. Code goes by this; `Objection.kind` is wording for people."""

    FAILURE = "failure"  # a check that the record itself shows as failed, and that nothing excuses
    OPEN_DEFECT = "open_defect"  # which the rules allow
    UNMET_DEFECT = "unmet_defect"  # a silent one that none of a policy's recipes can meet
    EXCUSE = "excuse"  # which the rules accept
    STACK_DIFFERENCE = "stack_difference"
    OTHER = "other"


@dataclass(frozen=True)
class Objection:
    at_best: Verdict  # the best verdict that it leaves possible; PASS for what is only shown
    kind: str
    text: str
    checks: tuple[str, ...] = ()
    topic: Topic = Topic.OTHER
    defect: Defect | None = None  # the open defect that it is about


@dataclass(frozen=True, slots=True)
class Attempt:
    run: Run
    check: Check
    counts: bool  # a failure always counts; this says whether any other result does

    @property
    def open_defect(self) -> Defect | None:
        if self.check.outcome is not Outcome.KNOWN_DEFECT:
            return None
        return next((defect for defect in self.run.defects if defect.id == self.check.defect and defect.open), None)

    @property
    def failed(self) -> bool:
        """Measurements are held to their limits again, and a defect that the record lacks is not believed."""
        if self.check.outcome is Outcome.KNOWN_DEFECT:
            return self.open_defect is None
        return self.check.outcome in FAILURES or bool(self.check.breaches)

    @property
    def has_result(self) -> bool:
        return self.counts and self.check.outcome in JUDGED

    @property
    def judged(self) -> bool:
        """An error is a result, but says nothing of the subject."""
        return self.has_result and self.check.outcome is not Outcome.ERROR

    @property
    def passed(self) -> bool:
        return self.counts and self.check.outcome is Outcome.PASSED and not self.failed


class Rules:
    """These excuse nothing. Each `on_` method gets a finding that blocks, and returns the one that stands."""

    def includes(self, check: Check) -> bool:
        """Whether the question is about this check at all."""
        return True

    def accepts(self, run: Run) -> bool:
        return True

    def counts(self, run: Run, check: Check) -> bool:
        return self.accepts(run)

    def on_failure(self, finding: Objection, attempt: Attempt, later: Sequence[Attempt]) -> Objection:
        """`later` are the later attempts at the same check."""
        return finding

    def on_known_defect(self, finding: Objection, attempt: Attempt, defect: Defect) -> Objection:
        return finding

    def on_missing_result(self, finding: Objection, check_id: str, attempts: Sequence[Attempt]) -> Objection:
        return finding

    def on_nothing_judged(
        self, finding: Objection, requirement: Requirement, attempts: Mapping[str, Sequence[Attempt]]
    ) -> Objection | None:
        """For a requirement whose checks were all excused."""
        return finding


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    findings: tuple[Objection, ...]  # one for each cause, the worst first
    unmet: tuple[Requirement, ...]  # those with a failure or a gap of their own
    attempts: Mapping[str, Sequence[Attempt]]  # by check id, oldest first; empty for a required check that no run has

    @property
    def failures(self) -> list[Objection]:
        return [finding for finding in self.findings if finding.at_best is Verdict.FAIL]

    @property
    def gaps(self) -> list[Objection]:
        return [finding for finding in self.findings if finding.at_best is Verdict.TOO_LITTLE_EVIDENCE]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(set(verdicts), key=lambda verdict: verdict.rank, default=Verdict.TOO_LITTLE_EVIDENCE)


def harm_rank(finding: Objection) -> tuple[object, ...]:
    """A key that sorts defects by their harm, after all other findings."""
    return finding.defect.rank if finding.defect else ()


def gap(kind: str, text: str, checks: tuple[str, ...] = ()) -> Objection:
    return Objection(Verdict.TOO_LITTLE_EVIDENCE, kind, text, checks)


def judge(
    requirements: Sequence[Requirement],
    runs: Sequence[Run],
    rules: Rules | None = None,
    found: Iterable[Objection] = (),
) -> Judgement:
    """`found` is what the caller knows apart from the checks. It can only make the verdict worse."""
    rules = rules or Rules()
    own = _runs_about(runs, rules)
    required = dict.fromkeys(check_id for requirement in requirements for check_id in requirement.judged_by)
    attempts = {check_id: list[Attempt]() for check_id in required} | _attempts(own, rules)
    findings = [*found, *_flaws(own, rules), *lost_results(runs)]
    if not requirements:
        findings.append(gap("nothing required", "the question selects no check"))
    # Without a run that counts, everything is a gap, and the finding that says why is enough.
    has_evidence = any(map(rules.accepts, own))
    for check_id, tried in attempts.items():
        findings += _failures(tried, rules)
        if has_evidence and check_id in required and not any(attempt.has_result for attempt in tried):
            findings.append(rules.on_missing_result(_missing_result(check_id, tried), check_id, tried))
    blocked = {check_id for finding in findings if not finding.at_best.is_yes for check_id in finding.checks}
    unmet = []
    for requirement in requirements:
        is_open = not has_evidence or not blocked.isdisjoint(requirement.judged_by)
        finding = _requirement_gap(requirement, attempts, rules, is_open)
        if finding:
            findings.append(finding)
        if is_open or (finding and not finding.at_best.is_yes):
            unmet.append(requirement)
    verdicts = [finding.at_best for finding in findings]
    if any(attempt.passed for check_id in required for attempt in attempts[check_id]):
        verdicts.append(Verdict.PASS)
    elif all(verdict.is_yes for verdict in verdicts):
        findings.append(gap("nothing passed", "every required check was excused"))
        verdicts.append(Verdict.TOO_LITTLE_EVIDENCE)
    return Judgement(worst(verdicts), _merged(findings), tuple(unmet), attempts)


def requirements_of(run: Run) -> Sequence[Requirement]:
    """Those of its question. A run without one must pass all that it planned."""
    if run.question:
        return run.question.requirements
    planned = [check.id for check in run.checks] if run.plan is None else run.plan
    return [Requirement(check_id, (check_id,)) for check_id in dict.fromkeys(planned)]


def ended_normally(run: Run) -> bool:
    return run.complete and not run.errors


def lost_results(runs: Iterable[Run]) -> Iterator[Objection]:
    """No rule and no other run can excuse these, because what was lost may have been a failure."""
    for run in runs:
        if lost := Counter(run.plan or ()) - Counter(check.id for check in run.checks):
            text = Phrase("the run {run} planned these checks, and its record lacks them", run=run.id)
            yield gap("lost result", text, tuple(lost))


def _merged(findings: Iterable[Objection]) -> tuple[Objection, ...]:
    """One finding for each cause, the worst first."""
    checks: dict[Objection, dict[str, None]] = defaultdict(dict)
    for finding in findings:
        checks[dataclasses.replace(finding, checks=())].update(dict.fromkeys(finding.checks))
    causes = [dataclasses.replace(cause, checks=tuple(ids)) for cause, ids in checks.items()]
    return tuple(sorted(causes, key=lambda finding: (finding.at_best.rank, harm_rank(finding))))


def _runs_about(runs: Sequence[Run], rules: Rules) -> list[Run]:
    """Oldest first. A run without checks is about everything, since its errors may say why it has none."""
    own = (run for run in runs if not run.checks or any(map(rules.includes, run.checks)))
    return sorted(own, key=lambda run: run.started)


def _attempts(runs: Sequence[Run], rules: Rules) -> dict[str, list[Attempt]]:
    attempts = defaultdict(list)
    for run in runs:
        for check in sorted(filter(rules.includes, run.checks), key=lambda check: check.attempt):
            attempts[check.id].append(Attempt(run, check, rules.counts(run, check)))
    return attempts


def _flaws(runs: Sequence[Run], rules: Rules) -> Iterator[Objection]:
    """A run that did not end normally blocks the verdict, unless another run completes it."""
    completed = any(ended_normally(run) and rules.accepts(run) for run in runs)
    at_best = Verdict.PASS if completed else Verdict.TOO_LITTLE_EVIDENCE
    if not runs:
        yield gap("no run", "none of the runs has a check for this")
    for run in runs:
        if not run.complete:
            yield Objection(at_best, "incomplete run", Phrase("{run} did not end normally", run=run.id))
        for error in run.errors:
            yield Objection(at_best, "run error", f"{one_line(error)} (run {run.id})")


def _failures(attempts: Sequence[Attempt], rules: Rules) -> Iterator[Objection]:
    for place, attempt in enumerate(attempts):
        check = attempt.check
        if attempt.failed:
            yield rules.on_failure(_failure(check), attempt, attempts[place + 1 :])
        elif attempt.counts and (defect := attempt.open_defect):
            effect, title = translatable(severity(defect)), translatable(defect.title)
            text = Phrase("{id} ({effect}): {title}", id=defect.id, effect=effect, title=title)
            finding = Objection(Verdict.FAIL, "open defect", text, (check.id,), defect=defect)
            yield rules.on_known_defect(finding, attempt, defect)


def _failure(check: Check) -> Objection:
    text = cause(check) or describe_breaches(check.breaches) or "no message"
    if check.outcome not in FAILURES:
        return Objection(Verdict.FAIL, "failed", text, (check.id,))
    at_best = Verdict.TOO_LITTLE_EVIDENCE if check.outcome is Outcome.ERROR else Verdict.FAIL
    return Objection(at_best, words(check.outcome), text, (check.id,), Topic.FAILURE)


def _missing_result(check_id: str, attempts: Sequence[Attempt]) -> Objection:
    if counted := [attempt.check for attempt in attempts if attempt.counts]:
        return gap(words(counted[-1].outcome), one_line(counted[-1].message), (check_id,))
    if attempts:
        return gap("does not count", "the result is from a run that is set aside, or not from hardware", (check_id,))
    return gap("absent", "required, and deselected or never collected", (check_id,))


def _requirement_gap(
    requirement: Requirement, attempts: Mapping[str, Sequence[Attempt]], rules: Rules, is_open: bool
) -> Objection | None:
    """`is_open` says that another finding already blocks this requirement."""
    if requirement.why_not:
        return gap("not checked", f"{requirement.name}: {requirement.why_not}")
    if not requirement.judged_by:
        return gap("not checked", Phrase("{name}: no check judges it", name=requirement.name))
    if is_open or any(attempt.judged for check_id in requirement.judged_by for attempt in attempts[check_id]):
        return None
    finding = gap("not checked", Phrase("{name}: none of its checks was judged", name=requirement.name))
    return rules.on_nothing_judged(finding, requirement, attempts)

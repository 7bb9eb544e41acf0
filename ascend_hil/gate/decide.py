"""From runs and a policy to a verdict for each generation."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from ascend_hil.gate import admission, consistency
from ascend_hil.gate.earlier import Earlier
from ascend_hil.gate.judge import Attempt, Judge
from ascend_hil.gate.must_pass import Entry
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.gate.verdict import Decision, Finding, GenerationVerdict, Verdict, worst
from ascend_hil.gate.waiver_concerns import concerns
from ascend_hil.gate.waivers import WaiverBook
from ascend_hil.record.completion import SETTLED
from ascend_hil.record.describe import node_kind
from ascend_hil.record.model import Run
from ascend_hil.text import one_line


def decide(
    runs: Sequence[Run],
    policy: Policy,
    must_pass: Sequence[Entry],
    now: float,
    base: Run | None = None,
    previous: Sequence[Run] = (),
) -> Decision:
    """Failures that `base` had too are excused. `previous` are the last release's runs, which must not regress."""
    return decide_with(waiver_book(policy, must_pass, now), runs, policy, must_pass, now, base, previous)


def waiver_book(policy: Policy, must_pass: Sequence[Entry], now: float) -> WaiverBook:
    today = datetime.fromtimestamp(now, UTC).date()
    return WaiverBook(policy.waiver, today, concerns(policy, must_pass, today))


def decide_with(
    waivers: WaiverBook,
    runs: Sequence[Run],
    policy: Policy,
    must_pass: Sequence[Entry],
    now: float,
    base: Run | None = None,
    previous: Sequence[Run] = (),
) -> Decision:
    """As `decide`. Afterwards, `waivers` knows which problems lacked a waiver."""
    earlier = [*previous, *([base] if base else [])]
    admission.refuse_reviews_as_earlier(runs, earlier)
    judge = Judge(policy, waivers, Earlier([base]) if base else None, Earlier(previous))
    oldest_first = sorted(runs, key=lambda run: run.started)
    evidence = [_Evidence(oldest_first, generation, policy, now) for generation in policy.generations]
    everywhere = [run for own in evidence for run in own.admitted]
    verdicts = []
    for own in evidence:
        required = {e.id: e for e in must_pass if e.generation == own.generation and policy.requires(e)}
        findings = [
            *consistency.mixed_commits(own.admitted, everywhere, policy),
            *consistency.changed_limits(own.admitted, earlier, own.generation, policy),
        ]
        verdicts.append(_verdict(own, required, judge, findings))
    overall = worst(generation.verdict for generation in verdicts)
    return Decision(overall, policy, now, base.id if base else None, tuple(verdicts), judge.waivers.uses())


class _Evidence:
    """The runs that have something to say about one generation."""

    def __init__(self, runs: Sequence[Run], generation: str, policy: Policy, now: float) -> None:
        self.generation = generation
        self._policy = policy
        own = [run for run in runs if not run.checks or any(check.generation == generation for check in run.checks)]
        self._remarks = [(run, admission.remarks(run, generation, policy, now)) for run in own]
        self.admitted = [run for run, remarks in self._remarks if all(r.rule is Rule.SHOW for r in remarks)]
        self.valid = any(run.complete and not run.errors for run in self.admitted)
        self.node = node_kind((node for run in self.admitted or own for node in run.nodes), generation)

    def attempts(self, required: dict[str, Entry]) -> dict[str, list[Attempt]]:
        """By check id, oldest first, with an empty list for a required check that no run has."""
        attempts: dict[str, list[Attempt]] = {check_id: [] for check_id in required}
        admitted = set(map(id, self.admitted))
        for run, _ in self._remarks:
            for check in sorted(run.checks, key=lambda check: check.attempt):
                if check.generation == self.generation:
                    # A mocked case, or one that uses no device, can offer no more than having run on a lab node.
                    needs = required.get(check.id, check).needs
                    enough = check.hardware or needs.mocked or needs.devices == 0 or not self._policy.hardware
                    counts = id(run) in admitted and enough
                    attempts.setdefault(check.id, []).append(Attempt(run, check, counts))
        return attempts

    def findings(self) -> Iterator[Finding]:
        """An invalid run blocks the verdict only if this generation has no valid run."""
        flaw = Verdict.PASS if self.valid else Verdict.TOO_LITTLE_EVIDENCE
        if not self._remarks:
            yield Finding(flaw, "no run", "none of the runs has a check for this generation")
        for run, remarks in self._remarks:
            for remark in remarks:
                if remark.rule is Rule.REFUSE:
                    yield Finding(flaw, remark.kind, f"{remark.text} (run {run.id} is set aside)")
                else:
                    yield Finding(Verdict.PASS, remark.kind, remark.text, topic=remark.topic)
            if not run.complete:
                yield Finding(flaw, "incomplete run", f"{run.id} did not end normally")
            for error in run.errors:
                yield Finding(flaw, "run error", f"{one_line(error)} (run {run.id})")


def _verdict(evidence: _Evidence, required: dict[str, Entry], judge: Judge, found: list[Finding]) -> GenerationVerdict:
    findings = [*evidence.findings(), *found]
    if not required:
        findings.append(Finding(Verdict.TOO_LITTLE_EVIDENCE, "nothing required", "the policy selects no check"))
    passed = on_hardware = judged = 0
    attempts_by_id = evidence.attempts(required)
    for check_id, attempts in attempts_by_id.items():
        # Without a run that counts every check is a gap, and the finding that says why is enough.
        entry = required.get(check_id) if evidence.admitted else None
        findings += judge.findings(entry, attempts)
        passes = [attempt for attempt in attempts if entry and attempt.passed]
        judged += bool(passes)
        if passes and not any(attempt.failed or attempt.open_defect for attempt in attempts):
            passed += 1
            on_hardware += any(a.check.hardware and not any(n.simulated for n in a.run.nodes) for a in passes)
    if evidence.admitted:
        blocking = {check_id for finding in findings if not finding.at_best.ships for check_id in finding.checks}
        findings += _empty_areas(required, attempts_by_id, blocking, judge)
    if not judged and all(finding.at_best.ships for finding in findings):
        findings.append(Finding(Verdict.TOO_LITTLE_EVIDENCE, "nothing passed", "every required check was excused"))
    verdict = worst(finding.at_best for finding in findings)
    unfinished = not evidence.valid or _has_gap(findings, attempts_by_id)
    completable = tuple(run.id for run in evidence.admitted) if unfinished else ()
    counts = (len(required), passed, on_hardware)
    return GenerationVerdict(evidence.generation, verdict, evidence.node, *counts, _merged(findings), completable)


def _has_gap(findings: Iterable[Finding], attempts: dict[str, list[Attempt]]) -> bool:
    """Whether the verdict waits for a check that no run has settled."""
    waiting = (id_ for finding in findings if finding.at_best is Verdict.TOO_LITTLE_EVIDENCE for id_ in finding.checks)
    return any(not any(a.counts and a.check.outcome in SETTLED for a in attempts.get(id_, ())) for id_ in waiting)


def _empty_areas(
    required: dict[str, Entry], attempts: dict[str, list[Attempt]], blocking: set[str], judge: Judge
) -> Iterator[Finding]:
    """An area with a check that already blocks the verdict needs no second finding."""
    areas = defaultdict(list)
    for entry in required.values():
        areas[entry.area].append((entry, attempts[entry.id]))
    for checks in areas.values():
        settled = any(entry.id in blocking or any(attempt.judged for attempt in tried) for entry, tried in checks)
        if not settled and (finding := judge.empty_area(checks)):
            yield finding


def _merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One finding for each cause, the worst first."""
    checks: dict[Finding, dict[str, None]] = defaultdict(dict)
    for finding in findings:
        checks[dataclasses.replace(finding, checks=())].update(dict.fromkeys(finding.checks))
    merged = [dataclasses.replace(cause, checks=tuple(ids)) for cause, ids in checks.items()]
    return tuple(sorted(merged, key=lambda finding: finding.at_best.rank))

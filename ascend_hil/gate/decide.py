"""From runs and a policy to a verdict for each generation. Each area that the policy names is one requirement."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from ascend_hil.gate import admission, consistency
from ascend_hil.gate.conditions import optional_subjects
from ascend_hil.gate.decision import Decision, GenerationVerdict
from ascend_hil.gate.earlier import Earlier
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.gate.recipes import Shipped
from ascend_hil.gate.rules import PolicyRules
from ascend_hil.gate.waiver_concerns import concerns
from ascend_hil.gate.waivers import WaiverBook
from ascend_hil.record.completion import SETTLED
from ascend_hil.record.describe import node_kind
from ascend_hil.record.findings import Objection, Verdict, worst
from ascend_hil.record.model import Outcome, Run
from ascend_hil.record.question import Requirement
from ascend_hil.record.rule import Attempt, Judgement, ended_normally, judge, lost_results
from ascend_hil.text import Phrase, translatable


def decide(
    runs: Sequence[Run],
    policy: Policy,
    must_pass: Sequence[RequiredCheck],
    now: float,
    base: Run | None = None,
    previous: Sequence[Run] = (),
    shipped: Shipped | None = None,
) -> Decision:
    """Failures that `base` had too are excused. `previous` are the last release's runs, which must not regress.

    `shipped` are the policy's recipes, as read. Without it they excuse nothing.
    """
    return decide_with(waiver_book(policy, must_pass, now), runs, policy, must_pass, now, base, previous, shipped)


def waiver_book(policy: Policy, must_pass: Sequence[RequiredCheck], now: float) -> WaiverBook:
    today = datetime.fromtimestamp(now, UTC).date()
    return WaiverBook(policy.waiver, today, concerns(policy, must_pass, today))


def decide_with(
    waivers: WaiverBook,
    runs: Sequence[Run],
    policy: Policy,
    must_pass: Sequence[RequiredCheck],
    now: float,
    base: Run | None = None,
    previous: Sequence[Run] = (),
    shipped: Shipped | None = None,
) -> Decision:
    """As `decide`. Afterwards, `waivers` knows which problems lacked a waiver."""
    earlier = [*previous, *([base] if base else [])]
    admission.refuse_reviews_as_earlier(runs, earlier)
    in_base, in_previous = Earlier([base]) if base else None, Earlier(previous)
    evidence = [_Evidence(runs, generation, policy, now) for generation in policy.generations]
    everywhere = [run for own in evidence for run in own.admitted]
    optional = optional_subjects(must_pass)
    verdicts = []
    for own in evidence:
        required = {e.id: e for e in must_pass if e.generation == own.generation and policy.requires(e)}
        rules = PolicyRules(own.generation, required, own.admitted, policy, waivers, in_base, in_previous, shipped)
        found = [
            *own.findings(),
            *lost_results(earlier),
            *consistency.mixed_commits(own.admitted, everywhere, policy),
            *consistency.mixed_conditions(own.admitted, own.generation, required, optional, policy),
            *consistency.changed_limits(own.admitted, earlier, own.generation, policy),
        ]
        verdicts.append(_summary(own, required, judge(_areas(required.values()), runs, rules, found)))
    overall = worst(generation.verdict for generation in verdicts)
    return Decision(overall, policy, now, base.id if base else None, tuple(verdicts), waivers.uses())


class _Evidence:
    """The runs that have something to say about one generation, and which of them the policy admits."""

    def __init__(self, runs: Sequence[Run], generation: str, policy: Policy, now: float) -> None:
        self.generation = generation
        own = [run for run in runs if not run.checks or any(check.generation == generation for check in run.checks)]
        own.sort(key=lambda run: run.started)
        self._remarks = [(run, admission.remarks(run, generation, policy, now)) for run in own]
        self.admitted = [run for run, remarks in self._remarks if all(r.rule is Rule.SHOW for r in remarks)]
        self.valid = any(map(ended_normally, self.admitted))
        self.node = node_kind((node for run in self.admitted or own for node in run.nodes), generation)

    def findings(self) -> Iterator[Objection]:
        """A run that is set aside blocks the verdict only if this generation has no valid run."""
        flaw = Verdict.PASS if self.valid else Verdict.TOO_LITTLE_EVIDENCE
        for run, remarks in self._remarks:
            for remark in remarks:
                if remark.rule is Rule.REFUSE:
                    text = Phrase("{why} (run {run} is set aside)", why=translatable(remark.text), run=run.id)
                    yield Objection(flaw, remark.kind, text)
                else:
                    yield Objection(Verdict.PASS, remark.kind, remark.text, topic=remark.topic)


def _areas(required: Iterable[RequiredCheck]) -> list[Requirement]:
    ids = defaultdict(list)
    for entry in required:
        ids[entry.area].append(entry.id)
    return [Requirement(area, tuple(own)) for area, own in ids.items()]


def _summary(evidence: _Evidence, required: dict[str, RequiredCheck], judgement: Judgement) -> GenerationVerdict:
    clean = [tried for tried in map(judgement.attempts.__getitem__, required) if _only_passed(tried)]
    on_hardware = sum(any(map(_passed_on_hardware, tried)) for tried in clean)
    unfinished = not evidence.valid or _waits_for_a_check(judgement)
    return GenerationVerdict(
        evidence.generation,
        judgement.verdict,
        evidence.node,
        required=len(required),
        passed=len(clean),
        passed_on_hardware=on_hardware,
        findings=(*judgement.findings, *_interruptions(judgement)),
        completable=tuple(run.id for run in evidence.admitted) if unfinished else (),
    )


def _only_passed(tried: Sequence[Attempt]) -> bool:
    return any(attempt.passed for attempt in tried) and not any(each.failed or each.open_defect for each in tried)


def _passed_on_hardware(attempt: Attempt) -> bool:
    return attempt.passed and attempt.check.hardware and not any(node.simulated for node in attempt.run.nodes)


def _waits_for_a_check(judgement: Judgement) -> bool:
    """Whether there is a gap that no run has settled."""
    waiting = (judgement.attempts.get(check_id, ()) for finding in judgement.gaps for check_id in finding.checks)
    return any(not any(each.counts and each.check.outcome in SETTLED for each in tried) for tried in waiting)


def _interruptions(judgement: Judgement) -> Iterator[Objection]:
    ids = tuple(
        check_id
        for check_id, tried in judgement.attempts.items()
        if any(each.has_result for each in tried) and any(each.check.outcome is Outcome.INTERRUPTED for each in tried)
    )
    if ids:
        yield Objection(Verdict.PASS, "interrupted", "in one attempt, and finished in another", ids)

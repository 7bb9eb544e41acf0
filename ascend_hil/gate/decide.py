"""From runs and a policy to a verdict for each generation. Each area that the policy names is one requirement.

The fields of `Decision` are the keys of `ascend-hil gate --json`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from ascend_hil.gate import admission, consistency
from ascend_hil.gate.consistency import SETTLED, optional_subjects
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.policy import Policy, Rule
from ascend_hil.gate.recipes import ShippedRecipes
from ascend_hil.gate.rules import EarlierRuns, PolicyRules
from ascend_hil.gate.waivers import Concern, Waiver, WaiverBook, WaiverUse, is_vague
from ascend_hil.record.describe import NodeKind, node_kind
from ascend_hil.record.model import Outcome, Run
from ascend_hil.record.question import Requirement
from ascend_hil.record.rule import Attempt, Judgement, Objection, Verdict, ended_normally, judge, lost_results, worst
from ascend_hil.text import Phrase, translatable


@dataclass(frozen=True)
class GenerationVerdict:
    generation: str
    verdict: Verdict
    node: NodeKind
    required: int
    passed: int  # of the required checks, those that passed and never failed
    passed_on_hardware: int
    findings: tuple[Objection, ...]
    completable: tuple[str, ...] = ()  # the ids of the runs that count, where a further run could close their gaps


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    policy: Policy
    decided: float  # seconds since the epoch
    base: str | None  # the id of the run whose failures are excused
    generations: tuple[GenerationVerdict, ...]
    waivers: tuple[WaiverUse, ...]


def decide(
    runs: Sequence[Run],
    policy: Policy,
    must_pass: Sequence[RequiredCheck],
    now: float,
    base: Run | None = None,
    previous: Sequence[Run] = (),
    shipped: ShippedRecipes | None = None,
    waivers: WaiverBook | None = None,
) -> Decision:
    """Failures that `base` had too are excused. `previous` are the last release's runs, which must not regress.

    `shipped` are the policy's recipes, as read. Without it they excuse nothing.
    A caller that must know which problems lacked a waiver gives its own `waiver_book` as `waivers`.
    """
    waivers = waivers or waiver_book(policy, must_pass, now)
    earlier = [*previous, *([base] if base else [])]
    admission.refuse_reviews_as_earlier(runs, earlier)
    in_base, in_previous = EarlierRuns([base]) if base else None, EarlierRuns(previous)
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


def waiver_book(policy: Policy, must_pass: Sequence[RequiredCheck], now: float) -> WaiverBook:
    today = datetime.fromtimestamp(now, UTC).date()
    return WaiverBook(policy.waiver, today, _waiver_concerns(policy, must_pass, today))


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
    clean = [tried for tried in (judgement.attempts[name] for name in required) if _only_passed(tried)]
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


def _waiver_concerns(policy: Policy, must_pass: Sequence[RequiredCheck], today: date) -> dict[Waiver, list[Concern]]:
    """Finds the waivers that match nearly everything, or last for years."""
    current = [waiver for waiver in policy.waiver if waiver.expires >= today]
    broad = {waiver: "its `error` fits unrelated failures" for waiver in current if is_vague(waiver.error)}
    for generation in policy.generations:
        required = [entry.id for entry in must_pass if entry.generation == generation and policy.requires(entry)]
        broad = dict(_matching_most(current, generation, required)) | broad
    found = defaultdict(list)
    for waiver in current:
        if waiver in broad:
            found[waiver].append(Concern("broad_waiver", broad[waiver], policy.broad_waiver is Rule.REFUSE))
        if (waiver.expires - today).days > policy.max_waiver_days:
            text = Phrase(
                "it lasts until {day}, more than {days} days", day=waiver.expires, days=policy.max_waiver_days
            )
            found[waiver].append(Concern("long_waiver", text, policy.long_waiver is Rule.REFUSE))
    return found


def _matching_most(waivers: Sequence[Waiver], generation: str, required: Sequence[str]) -> Iterator[tuple[Waiver, str]]:
    """Counts the ids that the patterns match, so that neither their spelling nor a split into many waivers helps."""
    most = max(1, len(required) // 2)
    total = Phrase("the {n} required checks of {generation}", n=len(required), generation=generation.upper())
    alike: dict[str | None, dict[Waiver, frozenset[str]]] = defaultdict(dict)
    for waiver in waivers:
        if generation in waiver.generations and not waiver.defect:  # a defect's signature is its scope
            matched = waiver.among(required)
            if len(matched) > most:
                yield waiver, Phrase("it matches {n} of {total}", n=len(matched), total=total)
            elif matched:
                alike[None if waiver.missing else " ".join((waiver.error or "").split())][waiver] = matched
    for group in alike.values():
        if (together := len(frozenset().union(*group.values()))) > most:
            text = Phrase(
                "the {size} waivers like it together match {n} of {total}", size=len(group), n=together, total=total
            )
            yield from ((waiver, text) for waiver in group)

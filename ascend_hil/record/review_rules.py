"""The verdict of a review: the one rule, with the comparison to the base as its only excuse."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ascend_hil.errors import Cause
from ascend_hil.record.model import JUDGED, REVIEW, Check, Defect, Outcome, Run
from ascend_hil.record.question import Effect, Requirement, Review
from ascend_hil.record.rule import Attempt, Judgement, Objection, Rules, Topic, Verdict, gap, judge


class ReviewRules(Rules):
    def __init__(self, review: Review) -> None:
        self._effects = {check_id: entry.effect for entry in review.entries for check_id in entry.checks}

    def on_failure(self, finding: Objection, attempt: Attempt, later: Sequence[Attempt]) -> Objection:
        return self._against_the_base(finding, attempt)

    def on_known_defect(self, finding: Objection, attempt: Attempt, defect: Defect) -> Objection:
        return self._against_the_base(finding, attempt)

    def on_missing_result(self, finding: Objection, check_id: str, attempts: Sequence[Attempt]) -> Objection:
        """A check that this machine cannot run is a gap. One that has nothing to say about this code is none."""
        if any(_is_irrelevant(attempt.check) for attempt in attempts) and check_id not in self._effects:
            return replace(finding, at_best=Verdict.PASS, topic=Topic.EXCUSE)
        return finding

    def _against_the_base(self, finding: Objection, attempt: Attempt) -> Objection:
        effect = self._effects.get(attempt.check.id)
        if effect and effect.is_regression:
            return replace(finding, at_best=Verdict.FAIL)
        if effect is Effect.STILL_FAILING and attempt.check.area != REVIEW:  # a changed module must import
            return replace(finding, at_best=Verdict.PASS, topic=Topic.EXCUSE)
        return replace(finding, at_best=Verdict.TOO_LITTLE_EVIDENCE) if effect else finding


def judge_review(run: Run, review: Review) -> Judgement:
    requirements = list(run.question.requirements if run.question else _before_format_3(run, review))
    if stopped := [check for entry in review.entries if entry.effect is Effect.NOT_JUDGED for check in entry.checks]:
        requirements.append(Requirement("the checks that could not be compared with the base", tuple(stopped)))
    return judge(requirements, [run], ReviewRules(review), _entries_without_checks(review))


def _is_irrelevant(check: Check) -> bool:
    """The release never had the feature, or the check compares with a pin, from which a changed copy always differs."""
    return check.outcome is Outcome.NOT_APPLICABLE or bool(check.excuse and check.excuse.cause is Cause.STACK_NOT_NAMED)


def _before_format_3(run: Run, review: Review) -> Iterator[Requirement]:
    yield Requirement("the change", tuple(check.id for check in run.checks if check.outcome in JUDGED))
    yield from (Requirement(file, why_not="no check reached some changed lines") for file in review.unreached)


def _entries_without_checks(review: Review) -> Iterator[Objection]:
    """Format 2 had such entries, for a package that did not import and a run that was cut short."""
    for entry in (entry for entry in review.entries if not entry.checks):
        if entry.effect is Effect.BROKEN:
            yield Objection(Verdict.FAIL, entry.title, entry.after)
        else:
            yield gap(entry.title, entry.after)

"""The verdict on a recipe's record, in the words of `ascend-hil recipe`, and the top of its page."""

from collections.abc import Sequence
from enum import StrEnum

from ascend_hil.errors import Cause
from ascend_hil.record.job import ROLLOUT_CHECK, TRAINING_CHECK
from ascend_hil.record.model import Check, Fault, Outcome, Run
from ascend_hil.record.rule import Judgement, Verdict, gap, judge, requirements_of
from ascend_hil.report.answer import Answer, Note, Ruling, blockers_of, candidate, caveats, gap_lines
from ascend_hil.report.language import Language

_OLD_RECORD = "the job's settings: an older ascend-hil made this record, and did not say which ran as given"


class JobVerdict(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    PARTLY_CHECKED = "partly_checked"
    CANNOT_CHECK = "cannot_check"

    @property
    def headline(self) -> str:
        return self.replace("_", " ").upper()


def judged_job(runs: Sequence[Run]) -> tuple[JobVerdict, Judgement]:
    """The one rule decides. Its "too little evidence" has two names here, by whether the training could be judged."""
    old = [gap("not checked", _OLD_RECORD) for run in runs if run.job is None or run.question is None]
    judgement = judge([each for run in runs for each in requirements_of(run)], runs, found=old)
    if judgement.verdict is Verdict.TOO_LITTLE_EVIDENCE:
        stopped = any(map(_could_not_train, runs))
        return JobVerdict.CANNOT_CHECK if stopped else JobVerdict.PARTLY_CHECKED, judgement
    return JobVerdict.RIGHT if judgement.verdict.is_yes else JobVerdict.WRONG, judgement


def shrunk_in(run: Run) -> tuple[str, ...]:
    """Nothing, unless a launch was judged. Until then it is only a plan."""
    launches = (check for check in run.checks if check.id.startswith((TRAINING_CHECK, ROLLOUT_CHECK)))
    ran = any(check.outcome is Outcome.PASSED or check.fault is Fault.SUBJECT for check in launches)
    return run.job.shrunk if run.job and ran else ()


def _could_not_train(run: Run) -> bool:
    if run.job and not run.job.checkable:
        return True
    ended = {check.id for check in run.checks if check.outcome is Outcome.PASSED or _is_our_gap(check)}
    required = (check_id for each in requirements_of(run) for check_id in each.judged_by)
    return any(check_id.startswith(TRAINING_CHECK) and check_id not in ended for check_id in required)


def _is_our_gap(check: Check) -> bool:
    """What stood in for the model or for the device could not do it."""
    return check.outcome is Outcome.NOT_COVERED and check.excuse is not None and check.excuse.cause is Cause.STAND_IN


def job_answer(runs: Sequence[Run], lang: Language) -> Answer:
    """No policy can require a recipe's checks, so the gate has nothing to say about them."""
    verdict, judgement = judged_job(runs)
    readings = [run.job for run in runs if run.job]
    headline = ": ".join(filter(None, [verdict.headline, "; ".join(dict.fromkeys(each.job for each in readings))]))
    grounds = lang("{verdict}. No policy judges a recipe.", verdict=headline)
    shrunk = [Note(lang("Shrunk: {what}.", what="; ".join(each)), "info") for each in map(shrunk_in, runs) if each]
    question = lang("Will this job train correctly?")
    return Answer(
        *candidate(runs, ["verl"], lang),
        ruling=Ruling(question, judgement.verdict, grounds, gaps=gap_lines(judgement.gaps, lang)),
        blockers=blockers_of(runs, judgement, lang),
        notes=(*caveats(runs, lang), *shrunk),
    )

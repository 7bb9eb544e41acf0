"""What a further run must do, so that it and some earlier runs leave no check without a result."""

from collections.abc import Sequence

from ascend_hil.record.model import JUDGED, Check, Outcome, Run

SETTLED = JUDGED | {Outcome.NOT_APPLICABLE}  # the same code would end the same way; a failure is never erased


def remaining(runs: Sequence[Run], selected: Sequence[Check], only_planned: bool) -> set[str]:
    """The ids to run, of `selected`. With `only_planned`, no check that the runs never meant to run."""
    planned = {check.id for run in runs for check in run.checks}
    settled = {check.id for run in runs for check in run.checks if check.outcome in SETTLED}
    generations = {check.generation for run in runs for check in run.checks}
    own = [c for c in selected if c.generation in generations and (c.id in planned or not only_planned)]
    left = [check for check in own if check.id not in settled]
    # The gate needs a run that ended normally for each generation, so one with nothing left repeats a quick check.
    ended = {check.generation for run in runs if run.complete and not run.errors for check in run.checks}
    passes = {check.id: check.duration for run in runs for check in run.checks if check.outcome is Outcome.PASSED}
    for generation in generations - ended - {check.generation for check in left}:
        candidates = (check for check in own if check.generation == generation)
        left += sorted(candidates, key=lambda check: (check.id not in passes, passes.get(check.id, 0)))[:1]
    return {check.id for check in left}

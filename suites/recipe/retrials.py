"""Runs the job again with other options. The record keeps each outcome, but not as a failure of the check."""

from dataclasses import dataclass

from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.recipe.job import Job, spelt
from ascend_hil.recipe.layout import Axes
from ascend_hil.recipe.running import Inquiry
from ascend_hil.record.model import Fault
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.text import one_line
from suites.recipe.folding import layouts
from suites.recipe.shrinking import shrunk
from suites.recipe.telling import worst_breach
from suites.recipe.trials import Trial

_RIGHT = "right"


@dataclass(frozen=True)
class Retrials:
    inquiry: Inquiry
    devices: int
    failed_layouts: list[Axes]  # these go first
    ranks: Ranks
    subject: Subjects
    measure: Measure

    def is_right(self, job: Job) -> bool:
        own = self.inquiry.job
        keys = [key for key in {**own.settings, **job.settings} if own.get(key) != job.get(key)]
        name = "with " + " ".join(f"{key.removeprefix('actor_rollout_ref.')}={spelt(job.get(key))}" for key in keys)
        if name not in self.measure.observations:
            self.inquiry.say(f"trying {one_line(name, 100)}")
            planned = layouts(job, self.inquiry.catalogue, self.devices)
            problems = (
                self._problem(job, axes) for axes in sorted(planned, key=lambda it: it not in self.failed_layouts)
            )
            self.measure.observe(name, next(filter(None, problems), _RIGHT))
        return self.measure.observations[name] == _RIGHT

    def _problem(self, job: Job, axes: Axes) -> str | None:
        trial = Trial(shrunk(job, self.inquiry.catalogue.shape, axes), self.ranks, self.subject, Measure())
        try:
            trial.run()
        except (AssertionError, RankFailure) as error:
            return f"{'wrong' if is_the_subjects(error) else 'not judged'}: {one_line(str(error))}"
        return (breach := worst_breach(trial.measure)) and f"wrong: {breach}"


def is_the_subjects(error: Exception) -> bool:
    return not isinstance(error, RankFailure) or error.fault is Fault.SUBJECT

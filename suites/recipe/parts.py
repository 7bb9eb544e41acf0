"""Runs the parts of a plan. A wrong number is left in `measure`, and anything else that goes wrong raises."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.shrinking import SmallJob
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.text import one_line
from suites.job.trial import run_and_audit
from suites.recipe.jobs import job_for
from suites.recipe.rollouts import setup_for
from suites.rollout.comparisons import Rollout


@dataclass(frozen=True)
class PlanRunner:
    plan: JobPlan
    ranks: Ranks
    subject: Subjects
    measure: Measure

    def training(self, small: SmallJob) -> frozenset[str]:
        """The names of the options that Megatron did not get."""
        return run_and_audit(job_for(small, self.plan), self.ranks, self.measure).left_out

    def rollout(self) -> None:
        setup, rollout = setup_for(self.plan), Rollout(self.ranks, self.subject, self.measure)
        rollout.answers_as_transformers(setup.engine, rollout.updates(setup))

    def problem_in(self, part: Callable[["PlanRunner"], object]) -> str | None:
        """Runs a part so that nothing in it fails the check."""
        aside = replace(self, measure=Measure())
        try:
            part(aside)
        except (AssertionError, RankFailure) as error:
            return one_line(str(error))
        return next(iter(aside.measure.breaches()), None)

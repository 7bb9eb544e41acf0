"""Runs the parts of a plan. A wrong number is left in `measure`, and anything else that goes wrong raises."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.ranks import RankModule
from ascend_hil.ranks.failures import RankError, RankFailure
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.shrinking import SmallJob
from ascend_hil.recipe.unsupported import ADVANTAGES_READ
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.text import one_line
from suites.algorithm.advantages import advantages_of
from suites.algorithm.cases import Case
from suites.algorithm.questions import compare
from suites.recipe.rollouts import setup_for
from suites.recipe.trials import SmallTraining
from suites.rollout.comparisons import Rollout
from suites.runtime.batches import outcomes_of

_ALGORITHM = RankModule("suites.algorithm.programs", without=("megatron", "mindspeed"))


@dataclass(frozen=True)
class PlanRunner:
    plan: JobPlan
    ranks: Ranks
    subject: Subjects
    measure: Measure

    def training(self, small: SmallJob) -> set[str]:
        """The names of the options that Megatron did not get."""
        return SmallTraining(small, self.plan, self.ranks, self.subject, self.measure).run()

    def advantages(self) -> None:
        assert self.plan.advantages
        options = {key: self.plan.advantages.get(key) for key in ADVANTAGES_READ}
        case = Case(options, {"tool_outputs": False})
        question = ("advantages", case, ("cpu",))  # as in a job, on the host
        outcome = outcomes_of(self.ranks, _ALGORITHM.answer, [question])[0][0]
        if outcome.raised:
            raise RankError(str(outcome.raised), outcome.trace, outcome.raised)
        expected = {"advantages": advantages_of(case.batch, case.values)}
        compare(self.measure, {"advantages": outcome.returned["advantages"] * case.batch.counted}, expected)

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

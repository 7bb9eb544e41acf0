"""Runs the job again with other options. The record keeps each outcome, but not as a failure of the check."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ascend_hil.evidence import Measure
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.recipe.advice import Advice
from ascend_hil.recipe.job import JobConfig, spelt
from ascend_hil.recipe.plan_runner import PlanRunner
from ascend_hil.recipe.planning import JobPlan, case_of, plan_for
from ascend_hil.recipe.running import say
from ascend_hil.recipe.shrinking import SmallJob
from ascend_hil.record.model import Fault
from ascend_hil.text import one_line


@dataclass
class Progress:
    """What the launches so far have shown, by their configs. It saves running one again."""

    right: list[JobConfig] = field(default_factory=list)
    wrong: list[JobConfig] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)  # the names of options that Megatron did not get

    @contextmanager
    def watching(self, config: JobConfig, measure: Measure) -> Iterator[None]:
        """A fault of the environment or of the harness is neither right nor wrong."""
        try:
            yield
        except (AssertionError, RankFailure) as error:
            if not isinstance(error, RankFailure) or error.fault is Fault.SUBJECT:
                self.wrong.append(config)
            raise
        (self.wrong if measure.breaches() else self.right).append(config)


@dataclass(frozen=True)
class Retrials:
    runner: PlanRunner
    progress: Progress
    outcomes: dict[str, str | None] = field(default_factory=dict)  # by the change, its first problem

    def is_right(self, job: JobConfig) -> bool:
        own = self.runner.plan.job
        keys = [key for key in {**own.settings, **job.settings} if own.settings.get(key) != job.settings.get(key)]
        name = "with " + " ".join(f"{key.removeprefix('actor_rollout_ref.')}={spelt(job.get(key))}" for key in keys)
        if name not in self.outcomes:
            say(f"trying {one_line(name, 100)}")
            self.outcomes[name] = next(self._problems(self._plan(job)), None)
            self.runner.measure.observe(name, self.outcomes[name] or "right")
        return self.outcomes[name] is None

    def untried(self, advice: Advice) -> list[str]:
        """Its keys whose values do not run as given."""
        plan = self._plan(advice.applied_to(self.runner.plan.job))
        runs, left_out = plan.comparison.runs_as_given, self.progress.left_out
        return [key for key in advice.keys if not runs(key) or key.rpartition(".")[2] in left_out]

    def _plan(self, job: JobConfig) -> JobPlan:
        own = self.runner.plan
        return plan_for(job, own.catalogue, own.devices, own.simulated)

    def _problems(self, plan: JobPlan) -> Iterator[str]:
        """The layouts that were wrong go first."""
        wrong = [case_of(small) for small in self.runner.plan.training if small.job in self.progress.wrong]
        training = sorted(plan.training, key=lambda small: case_of(small) not in wrong)
        parts: list[tuple[JobConfig | None, Callable[[PlanRunner], object]]] = [
            *((small.job, self._training(small)) for small in training),
            (plan.rollout, PlanRunner.rollout),
        ]
        for config, part in parts:
            if config is None or config in self.progress.right:
                continue
            if problem := replace(self.runner, plan=plan).problem_in(part):
                yield problem
            else:
                self.progress.right.append(config)

    def _training(self, small: SmallJob) -> Callable[[PlanRunner], object]:
        return lambda runner: self.progress.left_out.update(runner.training(small))

"""Runs the parts of a plan. A wrong number is left in `measure`, and anything else that goes wrong raises."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ascend_hil.errors import Cause, Excuse, NotCovered, absent
from ascend_hil.evidence import Measure
from ascend_hil.job.trial import run_and_audit
from ascend_hil.lab.launcher import Ranks
from ascend_hil.models.shrinking import CannotShrink, Scale
from ascend_hil.models.toy import Toy
from ascend_hil.ranks.failures import RankError, RankFailure
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.shards import offloads_a_short_shard
from ascend_hil.recipe.shrinking import SmallJob
from ascend_hil.recipe.toy_job import job_for
from ascend_hil.recipe.toy_rollout import setup_for
from ascend_hil.record.model import Fault
from ascend_hil.rollout.comparisons import Rollout
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.text import one_line
from ascend_hil.training.reference import toy_of

_LOADS_A_CRITIC = "verl/utils/model.py:load_valuehead_model"


@dataclass(frozen=True)
class PlanRunner:
    plan: JobPlan
    ranks: Ranks
    subject: Subjects
    measure: Measure

    def training(self, small: SmallJob) -> frozenset[str]:
        """The names of the options that Megatron did not get."""
        with _gaps_of_the_simulation(), without_trl_as_a_gap():
            job = job_for(small, self.plan, self._toy)
            offloads = offloads_a_short_shard(small.job, self.plan.catalogue.shape, job.model.shapes)
            if offloads and not self.plan.has_uneven_shards:  # its failure would not be the job's
                cause = f"{small.ranks} ranks would offload uneven shards, which your job is not known to have"
                raise NotCovered(cause, "Check it without param_offload.", Excuse(Cause.STAND_IN))
            return run_and_audit(job, self.ranks, self.measure).left_out

    def rollout(self) -> None:
        setup, rollout = setup_for(self.plan, self._toy), Rollout(self.ranks, self.subject, self.measure)
        with _gaps_of_the_simulation():
            rollout.answers_as_transformers(setup.engine, rollout.updates(setup))

    def _toy(self, scale: Scale) -> Toy:
        try:
            return toy_of(self.plan.catalogue.shape, scale, self.ranks, self.subject)
        except CannotShrink as error:
            raise NotCovered(error.cause, error.remedy, Excuse(Cause.STAND_IN)) from None

    def problem_in(self, part: Callable[["PlanRunner"], object]) -> str | None:
        """Runs a part so that nothing in it fails the check."""
        aside = replace(self, measure=Measure())
        try:
            part(aside)
        except (AssertionError, RankFailure) as error:
            return one_line(str(error))
        return next(iter(aside.measure.breaches()), None)


@contextmanager
def without_trl_as_a_gap() -> Iterator[None]:
    """verl needs it for a critic that transformers has no value head for. Only then does that function raise this."""
    try:
        yield
    except RankError as error:
        raised = error.raised
        if (raised.kind, raised.origin) != ("RuntimeError", _LOADS_A_CRITIC) or raised.cause is None:
            raise
        cause = f"verl needs trl for this critic, as transformers could not load it: {one_line(str(raised.cause), 120)}"
        raise NotCovered(cause, "Install trl.", absent("trl")) from None


@contextmanager
def _gaps_of_the_simulation() -> Iterator[None]:
    try:
        yield
    except RankError as error:
        if error.fault is not Fault.HARNESS or error.raised.kind not in ("NotImplementedError", "AttributeError"):
            raise
        cause = f"the simulated node lacks something that this job needs: {one_line(error.raised.message)}"
        raise NotCovered(cause, "Run this on hardware.", Excuse(Cause.STAND_IN)) from None

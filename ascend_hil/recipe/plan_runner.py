"""Runs the parts of a plan on a toy model, with the code of the `job` and `rollout` areas.

A wrong number is left in `measure`. Anything else that goes wrong raises.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from ascend_hil.errors import Cause, Excuse, NotCovered, absent
from ascend_hil.evidence import Measure
from ascend_hil.job.record import FEW_PROCESSES, FUNCTION_TOOL, Job
from ascend_hil.job.trial import run_and_audit
from ascend_hil.lab.launcher import Ranks
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.shrinking import CannotShrink, Scale
from ascend_hil.models.tiny import REAL_LINEAR_HEAD, TinyModel
from ascend_hil.models.toy import Model, Toy
from ascend_hil.ranks.failures import RankError, RankFailure
from ascend_hil.recipe.answer import PART
from ascend_hil.recipe.composing import root_of
from ascend_hil.recipe.defect_matches import outgrows_the_window, square_expert_halves
from ascend_hil.recipe.job import VARIABLES, JobConfig, spelt
from ascend_hil.recipe.layout import VIRTUAL_STAGES, describe_axes, offloads_a_short_shard
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.reading import overrides
from ascend_hil.recipe.roles import ROLLOUT, policy_of
from ascend_hil.recipe.running import say
from ascend_hil.recipe.shrinking import SmallJob
from ascend_hil.record.model import Fault
from ascend_hil.rollout.comparisons import Rollout
from ascend_hil.rollout.policies import FOR_THE_KERNELS, HIDDEN, LORA, RolloutModel
from ascend_hil.rollout.setups import TOYS_BUCKET_MIB, RolloutSetup, VllmSetup
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.text import one_line
from ascend_hil.training.reference import toy_of
from ascend_hil.training.spec import Lora

RUN_YOUR_OWN_JOB = "Only your own job can show that."
_LOADS_A_CRITIC = "verl/utils/model.py:load_valuehead_model"
_NARROW_EXPERT = 1 / 8  # of the hidden size


@dataclass
class Progress:
    """What the launches so far have shown, by their configs. It saves running one again."""

    right: list[JobConfig] = field(default_factory=list)
    wrong: list[JobConfig] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)  # the names of options that Megatron did not get


@dataclass(frozen=True)
class PlanRunner:
    plan: JobPlan
    ranks: Ranks
    subject: Subjects
    measure: Measure
    progress: Progress

    def check_training(self, small: SmallJob) -> None:
        name = "at its own learning rate" if small.has_own_rate else f"with {describe_axes(small.axes)}"
        with self._recorded(f"The job {name}", small.job):
            if self.plan.stands_for_the_job(small):
                self.training(small)
            elif problem := self.problem_in(lambda runner: runner.training(small)):
                cause = f"What stood in for the job failed, perhaps for a reason of its own: {problem}"
                raise NotCovered(cause, RUN_YOUR_OWN_JOB)

    def check_rollout(self) -> None:
        assert self.plan.rollout
        with self._recorded("The rollout", self.plan.rollout):
            self.rollout()

    def training(self, small: SmallJob) -> None:
        with _gaps_of_the_simulation(), without_trl_as_a_gap():
            job = job_for(small, self.plan, self._toy)
            offloads = offloads_a_short_shard(small.job, self.plan.catalogue.shape, job.model.shapes)
            if offloads and not self.plan.has_uneven_shards:  # its failure would not be the job's
                cause = f"{small.ranks} ranks would offload uneven shards, which your job is not known to have"
                raise NotCovered(cause, "Check it without param_offload.", Excuse(Cause.STAND_IN))
            self.progress.left_out |= run_and_audit(job, self.ranks, self.measure).left_out

    def rollout(self) -> None:
        setup, rollout = setup_for(self.plan, self._toy), Rollout(self.ranks, self.subject, self.measure)
        with _gaps_of_the_simulation():
            rollout.answers_as_transformers(setup.engine, rollout.updates(setup))

    def problem_in(self, part: Callable[["PlanRunner"], object]) -> str | None:
        """Runs a part without failing the check, and returns the first problem. Our own failure is raised."""
        aside = replace(self, measure=Measure())
        try:
            part(aside)
        except (AssertionError, RankFailure) as error:
            if isinstance(error, RankFailure) and error.fault is not Fault.SUBJECT:
                raise
            return one_line(str(error))
        return next(iter(aside.measure.breaches()), None)

    @contextmanager
    def _recorded(self, name: str, config: JobConfig) -> Iterator[None]:
        """Notes whether the config was right or wrong. After a fault of the environment or harness, it is neither."""
        say(name)
        self.measure.observe(PART, name)
        self.measure.observe("settings", ", ".join(f"{key}={spelt(value)}" for key, value in config.settings.items()))
        try:
            yield
        except (AssertionError, RankFailure) as error:
            if not isinstance(error, RankFailure) or error.fault is Fault.SUBJECT:
                self.progress.wrong.append(config)
            raise
        (self.progress.wrong if self.measure.breaches() else self.progress.right).append(config)

    def _toy(self, scale: Scale) -> Toy:
        try:
            return toy_of(self.plan.catalogue.shape, scale, self.ranks, self.subject)
        except CannotShrink as error:
            raise NotCovered(error.cause, error.remedy, Excuse(Cause.STAND_IN)) from None


@contextmanager
def without_trl_as_a_gap() -> Iterator[None]:
    """verl needs trl for a critic that has no value head in transformers. Without trl, that is a gap."""
    try:
        yield
    except RankError as error:
        raised = error.raised
        if (raised.kind, raised.origin) != ("RuntimeError", _LOADS_A_CRITIC) or raised.cause is None:
            raise
        cause = f"verl needs trl for this critic, as transformers could not load it: {one_line(str(raised.cause), 120)}"
        raise NotCovered(cause, "Install trl.", absent("trl")) from None


def job_for(small: SmallJob, plan: JobPlan, toy: Callable[[Scale], Toy]) -> Job:
    config, model = small.job, _training_model(small, plan, toy)
    options = [*config.groups, *overrides(config, config.settings)]
    if config.trainer == "sft":
        options.append("data.num_workers=0")
    else:
        options += [*FEW_PROCESSES, "trainer.val_before_train=False"]
        if config.get(f"{ROLLOUT}.agent.default_agent_loop") == "tool_agent":
            options.append(FUNCTION_TOOL)
    return Job(
        tuple(options),
        small.ranks,
        model,
        config.trainer,
        config.entry,
        root_of(config.entry) if config.entry else None,
        prompts=max(8, min(2 * config.get("data.train_batch_size"), 32)),
        # Other models with vision are trained on pictures, and verl stops on one of them without any.
        pictures=config.trainer == "ppo" and model.info.takes_pictures and not model.info.has_tensor_table,
        stops=(1,) if small.resumes and not small.has_own_rate else (),
    )


@dataclass(frozen=True)
class UsersSetup(RolloutSetup):
    options: tuple[str, ...] = ()

    def overrides(self, scratch: Path) -> list[str]:
        """The plan's overrides come last, so they win."""
        return [*super().overrides(scratch), *self.options]


def setup_for(plan: JobPlan, toy: Callable[[Scale], Toy]) -> UsersSetup:
    assert plan.rollout
    job, shape, policy = plan.rollout, plan.catalogue.shape, policy_of(plan.rollout)
    tp, ep = policy.size("rollout.tensor_model_parallel_size"), policy.size("rollout.expert_parallel_size") > 1
    adapts = bool(policy.lora_rank) and not policy.get("model.lora.merge")
    halves = square_expert_halves(policy_of(plan.job), shape) * (1 if ep else tp)
    model: RolloutModel | Toy = RolloutModel(
        experts=(2 if halves else 4) if shape.experts else 0,
        expert_size=HIDDEN // 2 * halves or RolloutModel().expert_size,
        tied=shape.tied,
        head_scale=2 * tp if adapts else 1,
    )
    bucket = RolloutSetup().bucket_mib * (2 * tp if adapts else 1)
    if not shape.has_tensor_table:
        window = Scale.window if outgrows_the_window(plan.job, shape) else None
        # With fewer ranks than the job's, a toy of the same proportions may have a square matrix that the job lacks.
        share = _NARROW_EXPERT if square_expert_halves(policy, shape) and not halves else halves / 2
        model, bucket = toy(replace(FOR_THE_KERNELS, window=window, expert_share=share)), TOYS_BUCKET_MIB
    engine = VllmSetup(
        model,
        tp,
        ep=ep,
        lora=("adapter" if adapts else "merged") if policy.lora_rank else None,
        graphs=not policy.get("rollout.enforce_eager"),
        adapter=Lora(policy.lora_rank, policy.get("model.lora_alpha")) if policy.lora_rank else LORA,
    )
    return UsersSetup(
        engine,
        trainer=policy.backend,  # type: ignore[arg-type]  # one of BACKENDS
        sleep="verl" if policy.get("rollout.free_cache_engine") else "never",
        bucket_mib=bucket,
        options=tuple(job.override(key, value) for key, value in job.settings.items() if not key.startswith(VARIABLES)),
    )


@contextmanager
def _gaps_of_the_simulation() -> Iterator[None]:
    try:
        yield
    except RankError as error:
        if error.fault is not Fault.HARNESS or error.raised.kind not in ("NotImplementedError", "AttributeError"):
            raise
        cause = f"the simulated node lacks something that this job needs: {one_line(error.raised.message)}"
        raise NotCovered(cause, "Run this on hardware.", Excuse(Cause.STAND_IN)) from None


def _training_model(small: SmallJob, plan: JobPlan, toy: Callable[[Scale], Toy]) -> Model:
    usual, shape, policy, tp = TinyModel(), plan.catalogue.shape, small.policy, small.axes.get("tp", 1)
    whole_tp = policy_of(plan.job).size("engine.tensor_model_parallel_size")
    layers = 2 * small.axes.get("pp", 1) if policy.size(VIRTUAL_STAGES) > 1 else 2
    kv_heads = 1 if shape.kv_heads < whole_tp else usual.kv_heads
    if small.has_own_rate and (weights := plan.catalogue.weights):
        return replace(weights.in_stages(layers), routed=small.is_routed, own_tokens=False)
    if not shape.has_tensor_table:
        real_heads = policy.backend == "megatron" and shape.linear_attention
        window = Scale.window if outgrows_the_window(plan.job, shape) else None
        # With fewer experts, a bias of theirs can shift the others in a flat parameter off a kernel's alignment.
        return toy(
            Scale(
                experts=8,
                real_heads=real_heads,
                routed=small.is_routed,
                kv_heads=kv_heads,
                layers=layers,
                window=window,
                uneven=plan.has_uneven_shards,
            )
        )
    return TinyModel(
        experts=4 if shape.experts else 0,
        experts_per_token=2 if small.is_routed else 4,
        expert_size=_expert_size(shape, usual),
        tied=shape.tied,
        layers=layers,
        attention_interval=2 if shape.linear_attention else 1,
        linear_head=REAL_LINEAR_HEAD if policy.backend == "megatron" else usual.linear_head,
        kv_heads=kv_heads,
        linear_key_heads=max(usual.linear_key_heads, tp * small.axes.get("cp", 1)),
        value_heads_per_key=max(1, shape.linear_value_heads // (shape.linear_key_heads or 1)),
        mtp=shape.mtp,
        files=3,
        uneven=plan.has_uneven_shards,
    )


def _expert_size(shape: ModelInfo, usual: TinyModel) -> int:
    """Code that tells a matrix's layout by its shape fails where the matrix is square."""
    hidden = usual.info.hidden
    return {shape.hidden: hidden, shape.hidden // 2: hidden // 2}.get(shape.expert_size, usual.expert_size)

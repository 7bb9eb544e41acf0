"""What must be judged of a job, which configs run for that, and what no run can judge. Planning is a pure function."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ascend_hil.recipe.defect_matches import Catalogue, remedy_for
from ascend_hil.recipe.gaps import ConfigComparison, RunPart, setting_name
from ascend_hil.recipe.job import WITHHELD, JobConfig
from ascend_hil.recipe.layout import axes_of, describe_axes, uneven_shards
from ascend_hil.recipe.preconditions import doubts
from ascend_hil.recipe.roles import Role, has_role, needs_reference, policy_of, roles_of, trained_roles
from ascend_hil.recipe.shrinking import (
    SmallJob,
    at_its_own_rate,
    axes_left_out,
    small_layouts,
    small_rollout,
    small_training,
)
from ascend_hil.recipe.unsupported_options import ROLLOUT_READS, TRAINING_READS
from ascend_hil.record import job as checks
from ascend_hil.record.question import Requirement
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.requirements import vllm_mismatch
from ascend_hil.subjects.stacks import SIMULATED_VERSION
from ascend_hil.text import count

ONE_CASE = "as-configured"
_ENGINE_NAMES = {"sglang": "SGLang", WITHHELD: "one of your own"}
_AXES_WITHOUT_A_KEY = ("dp", "replicas", "etp")  # or with one that may be null. The comparison finds the others


@dataclass(frozen=True)
class JobPlan:
    job: JobConfig
    catalogue: Catalogue
    devices: int
    simulated: bool
    training: tuple[SmallJob, ...]  # one for each layout, and last one at the job's own learning rate
    rollout: JobConfig | None

    @cached_property
    def comparison(self) -> ConfigComparison:
        parts = [RunPart(TRAINING_READS, [each.job for each in self.training], tuple(self._unjudged_in_training()))]
        if self.job.trainer == "ppo":
            parts.append(RunPart(ROLLOUT_READS, [self.rollout] if self.rollout else []))
        return ConfigComparison(self.job, parts, self.simulated)

    @property
    def mindspeed_stands_in(self) -> bool:
        stands_in = any((it.name, it.version) == ("mindspeed", SIMULATED_VERSION) for it in self.catalogue.subjects)
        return stands_in and policy_of(self.job).backend == "megatron"

    @property
    def has_uneven_shards(self) -> bool:
        """At the job's own size, and for certain. The toy then has them too."""
        return any(uneven_shards(role, self.catalogue.shape_of(role)) is True for role in trained_roles(self.job))

    def stands_for_the_job(self, small: SmallJob) -> bool:
        """Whether its failure would be the job's. A default or a layout may bring its own defect."""
        if self.job.entry and self.comparison.gaps():  # its code may need what was left out
            return False
        if any(role.uses_legacy_bridge for role in roles_of(self.job)):  # Megatron-Bridge stood in, and may be at fault
            return False
        own = self.catalogue.certain_in
        return own(small.job) <= own(self.job)

    def check_id(self, check: str, case: str = ONE_CASE) -> str:
        return f"{check}[{'-'.join(filter(None, [self.catalogue.generation, case]))}]"

    def judged(self) -> Iterator[Requirement]:
        """The requirements that the launches judge."""
        *layouts, own_rate = (self.check_id(checks.TRAINING_CHECK, case_of(small)) for small in self.training)
        yield Requirement(f"verl's own trainer: {', '.join(_compared(self.training[0]))}", tuple(layouts))
        yield Requirement("a step at the job's own learning rate", (own_rate,))
        if self.mindspeed_stands_in:
            yield Requirement("that Megatron gets each option", (self.check_id(checks.OPTIONS_CHECK, ""),))
        if self.rollout:
            yield Requirement("two updates of vLLM", (self.check_id(checks.ROLLOUT_CHECK),))

    def gaps(self) -> Iterator[Requirement]:
        """The requirements that no launch can judge."""
        unjudged = (*self._missing_parts(), *doubts(self.job, self.catalogue.shape))
        yield from (Requirement(name, why_not=why) for name, why in unjudged)
        yield from (
            Requirement(setting_name(self.job, key), why_not=why) for key, why in self.comparison.gaps().items()
        )

    def shrunk(self) -> Iterator[str]:
        shape, small = self.catalogue.shape, self.training[0]
        yield f"to a toy {'MoE' if shape.experts else 'dense'} model, {'tied' if shape.tied else 'untied'}"
        if weights := self.catalogue.weights:
            yield f"the first {weights.layers} layers of your weights for the step at your own learning rate"
        if shape.experts and not small.is_routed:
            yield "each token to all of its experts"
        if self.has_uneven_shards:
            yield "with uneven shards, as yours has"
        layouts = self.training[:-1]
        yield ", then ".join(f"{count(each.ranks, 'device')} ({describe_axes(each.axes)})" for each in layouts)
        steps, size = small.job.get("trainer.total_training_steps"), small.job.get("data.train_batch_size")
        yield f"{steps} steps on {count(size, 'prompt')} at a larger learning rate"
        yield f"our {_stand_ins(small)} stood in for yours"
        if self.rollout:
            rollout = policy_of(self.rollout)
            eager = ", eager" if rollout.get("rollout.enforce_eager") else ""
            yield f"a rollout with tp={rollout.size('rollout.tensor_model_parallel_size')}{eager}"

    def _missing_parts(self) -> Iterator[tuple[str, str]]:
        job, shape, policy = self.job, self.catalogue.shape, policy_of(self.job)
        if shape.dropout:
            yield "the model's dropout", "it is random, so the toy has none"
        if shape.brings_code and policy.get("model.trust_remote_code"):
            yield "the model's remote code", "we never run it, and transformers' own model takes its place"
        left_out = axes_left_out(axes_of(policy, shape), [small.axes for small in self.training])
        for axis in (name for name in left_out if name in _AXES_WITHOUT_A_KEY):
            yield f"{axis} above 1", f"it does not fit on {count(self.devices, 'device')}"
        if has_role(job, "critic") and self.catalogue.critic not in (None, shape):
            yield "the critic, which is another model", "one like the policy takes its place"
        if job.trainer == "ppo" and not self.rollout:
            yield "the rollout", _rollout_obstacle(policy, self.catalogue)
        elif self.rollout and _adapter_outgrows_the_gates(policy, self.catalogue):
            yield (
                "the rollout's adapter",
                "its rank is above a linear layer's value heads on a rank, and the toy's is not",
            )

    def _unjudged_in_training(self) -> Iterator[str]:
        small, shape = self.training[0], self.catalogue.shape
        yield from ("*.moe_aux_loss_coeff", "*.moe_router_load_balancing_type")  # with all experts, it is a constant
        yield "*.lora.fully_sharded_loras"
        if small.policy.get("engine.router_replay.mode") == "R2":  # with all experts, any route gives the same
            yield "*.router_replay.mode"
        if small.policy.backend != "megatron" or not (shape.mtp and shape.has_tensor_table):
            yield "*.mtp.*"
        if small.saved_parts and not small.resumes:
            yield "*checkpoint.load_contents"


def plan_for(job: JobConfig, catalogue: Catalogue, devices: int, simulated: bool) -> JobPlan:
    trained = _on_megatron_bridge(job, catalogue)
    layouts = small_layouts(trained, catalogue, devices)
    training = [small_training(trained, catalogue.shape, axes) for axes in layouts]
    rollout = None
    if job.trainer == "ppo" and not _rollout_obstacle(policy_of(job), catalogue):
        rollout = small_rollout(job, catalogue.shape, devices, simulated)
    return JobPlan(job, catalogue, devices, simulated, (*training, at_its_own_rate(job, training[0])), rollout)


def _on_megatron_bridge(job: JobConfig, catalogue: Catalogue) -> JobConfig:
    """It stands in for the legacy mbridge, with the options that avoid the defects that it would bring."""
    legacy = {role.key("engine.vanilla_mbridge"): False for role in roles_of(job) if role.uses_legacy_bridge}
    if not legacy:
        return job
    bridged = job.with_settings(legacy)
    brought = catalogue.certain_in(bridged) - catalogue.certain_in(job)
    return bridged.with_settings(remedy_for([each for each in catalogue.met_by(bridged) if each.defect.id in brought]))


def case_of(small: SmallJob) -> str:
    """The end of its check's id."""
    layout = describe_axes(small.axes).replace("=", "").replace(" ", "-")
    return f"{layout}-own-rate" if small.has_own_rate else layout


def _compared(small: SmallJob) -> Iterator[str]:
    yield "data"
    if small.job.trainer == "ppo":
        yield from ("sampling", "responses", "rewards", "masks", "log-probs")
        if needs_reference(small.job):
            yield "the reference policy"
        if has_role(small.job, "critic"):
            yield "the critic"
        yield "advantages"
    yield from ("gradients", "new weights")
    if small.job.trainer == "ppo":
        yield "each sync"
    if small.saved_parts:
        yield "saving and resuming" if small.resumes else "saving"
    yield "metrics"


def _stand_ins(small: SmallJob) -> str:
    if small.job.trainer == "sft":
        return "data"
    uses_tools = small.policy.get("rollout.agent.default_agent_loop") == "tool_agent"
    return "data, reward function and tool" if uses_tools else "data and reward function"


def _rollout_obstacle(policy: Role, catalogue: Catalogue) -> str:
    """Why no update of this job's rollout can be checked."""
    subjects = Subjects(catalogue.subjects, ())
    if (name := policy.get("rollout.name", "not named")) != "vllm":
        return f"it is {_ENGINE_NAMES.get(name, name)}, and only vLLM can be checked"
    if policy.get("rollout.checkpoint_engine.backend", "naive") != "naive" or policy.get("rollout.nnodes"):
        return "it does not share the trainer's devices"
    if policy.get("rollout.quantization"):
        return "it is quantised"
    if policy.lora_rank and policy.backend == "megatron":
        return "no check sends it LoRA from Megatron"
    if not (subjects.get("vllm") and subjects.get("vllm-ascend")):
        return "vLLM or vllm-ascend is not installed"
    return problem[0] if (problem := vllm_mismatch(subjects)) else ""


def _adapter_outgrows_the_gates(policy: Role, catalogue: Catalogue) -> bool:
    """vllm-ascend's LoRA kernels refuse a layer with fewer outputs than the rank. The toy is made wide enough."""
    heads = catalogue.shape.linear_value_heads // policy.size("rollout.tensor_model_parallel_size")
    return 0 < heads < policy.lora_rank and not policy.get("model.lora.merge")

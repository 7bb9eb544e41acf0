"""The job's rollout at toy size, for the rollout checks' own comparison."""

from dataclasses import dataclass
from pathlib import Path

from ascend_hil.defects.globs import matches_any
from ascend_hil.recipe.encounters import has_square_experts
from ascend_hil.recipe.job import Job
from ascend_hil.recipe.roles import ROLLOUT, policy_of
from ascend_hil.recipe.running import Inquiry
from ascend_hil.recipe.shapes import Shape
from suites.recipe.set_aside import kept_keys
from suites.rollout.policies import HIDDEN, Model
from suites.rollout.setups import Engine, Setup

_OF_THE_ROLLOUT = ("enable_chunked_prefill", "enable_prefix_caching", "layered_summon", "load_format")
# These decide where the trainer has its weights when it exports them, and in which dtype.
_OF_THE_TRAINER = tuple(
    f"*.actor.*.{name}" for name in ("param_offload", "optimizer_offload", "offload_policy", "model_dtype")
)


@dataclass(frozen=True)
class UsersSetup(Setup):
    options: tuple[str, ...] = ()

    def overrides(self, scratch: Path) -> list[str]:
        return [*super().overrides(scratch), *self.options]


def obstacle(inquiry: Inquiry) -> str | None:
    """Why no update of this job's rollout can be checked."""
    policy = policy_of(inquiry.job)
    if (name := policy.get("rollout.name", "not named")) != "vllm":
        return f"the rollout, which is {name}: only vllm can be checked"
    if policy.get("rollout.checkpoint_engine.backend", "naive") != "naive" or policy.get("rollout.nnodes"):
        return "the rollout, which does not share the trainer's devices"
    if policy.get("rollout.quantization"):
        return "the rollout, which is quantised"
    if policy.lora_rank and policy.backend == "megatron":
        return "the rollout, with LoRA from Megatron"
    if not {"vllm", "vllm-ascend"} <= {subject.name for subject in inquiry.catalogue.subjects}:
        return "the rollout (vLLM is not installed)"
    return None


def small_rollout(job: Job, shape: Shape, devices: int, on_hardware: bool) -> UsersSetup:
    """Only hardware can capture graphs."""
    policy = policy_of(job)
    tp = min(policy.size("rollout.tensor_model_parallel_size"), devices, 2)
    adapts = bool(policy.lora_rank) and not policy.get("model.lora.merge")
    square = has_square_experts(policy, shape)
    ep = tp > 1 and bool(shape.experts) and policy.size("rollout.expert_parallel_size") > 1
    model = Model(
        experts=(2 if square else 4) if shape.experts else 0,
        expert_size=HIDDEN // 2 * (1 if ep else tp) if square else Model().expert_size,
        tied=shape.tied,
        head_scale=2 * tp if adapts else 1,
    )
    engine = Engine(
        model,
        tp,
        ep=ep,
        lora=("adapter" if adapts else "merged") if policy.lora_rank else None,
        graphs=on_hardware and not policy.get("rollout.enforce_eager"),
    )
    keys = [key for name in _OF_THE_ROLLOUT if (key := f"{ROLLOUT}.{name}") in job.settings]
    keys += [key for key in kept_keys(job) if matches_any(_OF_THE_TRAINER, key)]
    return UsersSetup(
        engine,
        trainer=policy.backend,  # type: ignore[arg-type]  # one of BACKENDS
        sleep="verl" if policy.get("rollout.free_cache_engine") else "never",
        bucket_mib=Setup().bucket_mib * model.head_scale,
        options=tuple(job.override(key, job.get(key)) for key in keys),
    )

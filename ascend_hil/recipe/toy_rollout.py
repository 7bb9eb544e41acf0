"""The planned rollout, as a setup of the rollout checks' own comparison."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil.models.shrinking import Scale
from ascend_hil.models.toy import Toy
from ascend_hil.recipe.encounters import has_square_experts, outgrows_the_window
from ascend_hil.recipe.job import VARIABLES
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.roles import policy_of
from ascend_hil.rollout.policies import FOR_THE_KERNELS, HIDDEN, LORA, RolloutModel
from ascend_hil.rollout.setups import TOYS_BUCKET_MIB, RolloutSetup, VllmSetup
from ascend_hil.training.spec import Lora


@dataclass(frozen=True)
class UsersSetup(RolloutSetup):
    options: tuple[str, ...] = ()

    def overrides(self, scratch: Path) -> list[str]:
        """The plan's come last, so they are what runs."""
        return [*super().overrides(scratch), *self.options]


def setup_for(plan: JobPlan, toy: Callable[[Scale], Toy]) -> UsersSetup:
    assert plan.rollout
    job, shape, policy = plan.rollout, plan.catalogue.shape, policy_of(plan.rollout)
    tp, ep = policy.size("rollout.tensor_model_parallel_size"), policy.size("rollout.expert_parallel_size") > 1
    adapts = bool(policy.lora_rank) and not policy.get("model.lora.merge")
    square = has_square_experts(policy_of(plan.job), shape)
    model: RolloutModel | Toy = RolloutModel(
        experts=(2 if square else 4) if shape.experts else 0,
        expert_size=HIDDEN // 2 * (1 if ep else tp) if square else RolloutModel().expert_size,
        tied=shape.tied,
        head_scale=2 * tp if adapts else 1,
    )
    bucket = RolloutSetup().bucket_mib * (2 * tp if adapts else 1)
    if not shape.has_tensor_table:
        window = Scale.window if outgrows_the_window(plan.job, shape) else None
        parts = (1 if ep else tp) if square else 0
        model, bucket = toy(replace(FOR_THE_KERNELS, window=window, square_experts=parts)), TOYS_BUCKET_MIB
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

"""A planned launch, as a job of the `job` area."""

from collections.abc import Callable
from dataclasses import replace

from ascend_hil.job.record import FEW_PROCESSES, FUNCTION_TOOL, Job
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.shrinking import Scale
from ascend_hil.models.tiny import REAL_LINEAR_HEAD, TinyModel
from ascend_hil.models.toy import Model, Toy
from ascend_hil.recipe.encounters import outgrows_the_window
from ascend_hil.recipe.entries import root_of
from ascend_hil.recipe.layout import VIRTUAL_STAGES
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.reading import overrides
from ascend_hil.recipe.roles import ROLLOUT, policy_of
from ascend_hil.recipe.shrinking import SmallJob


def job_for(small: SmallJob, plan: JobPlan, toy: Callable[[Scale], Toy]) -> Job:
    config, model = small.job, _model(small, plan, toy)
    options = [*config.groups, *overrides(config, config.settings)]
    if config.trainer == "sft":
        options.append("data.num_workers=0")
    else:
        options += [*FEW_PROCESSES, "trainer.val_before_train=False"]
        options += [FUNCTION_TOOL] * (config.get(f"{ROLLOUT}.agent.default_agent_loop") == "tool_agent")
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


def _model(small: SmallJob, plan: JobPlan, toy: Callable[[Scale], Toy]) -> Model:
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

"""What the reference must compute for a small job. Each value is read from the config that the job runs with."""

import math
from dataclasses import replace

from ascend_hil.recipe.layout import VIRTUAL_STAGES
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.roles import Role, policy_of
from ascend_hil.recipe.shapes import Shape
from ascend_hil.recipe.shrinking import ADAM, EPSILON, TRANSFORMER, SmallJob
from suites.training.models import REAL_LINEAR_HEAD, Tiny
from suites.training.recipe import AdamW, Lora, Mtp, Ppo, Precision, Recipe, Router

_SAME_RESPONSES = (47, 48)  # for the MTP loss, which is a mean for each micro-batch
_CLEARANCE = 0.08  # between a token's ratio and a corner of the PPO loss, as a difference of log-probs


def for_policy(small: SmallJob, plan: JobPlan) -> Recipe:
    policy, shape = small.policy, plan.catalogue.shape
    on_megatron = policy.backend == "megatron"
    mtp = _mtp(policy) if on_megatron and shape.mtp else None
    lengths = _SAME_RESPONSES if mtp and mtp.trained else Recipe().lengths
    alpha = policy.get("model.lora.alpha" if on_megatron else "model.lora_alpha")
    return Recipe(
        _model(small, plan),
        _precision(policy),
        lengths=lengths * (policy.size("data.train_batch_size") // len(lengths)),
        temperatures=(policy.number("rollout.temperature", 1),),
        ppo=None if policy.name == "sft" else _ppo(policy),
        lora=Lora(policy.lora_rank, alpha) if policy.lora_rank else None,
        optimizer=_adam(policy),
        router=_router(policy) if on_megatron and shape.experts else None,
        mtp=mtp,
    )


def for_reference_policy(small: SmallJob, plan: JobPlan) -> Recipe | None:
    role = small.reference_policy
    return replace(for_policy(small, plan), precision=_precision(role)) if role else None


def _model(small: SmallJob, plan: JobPlan) -> Tiny:
    usual, shape, policy, tp = Tiny(), plan.catalogue.shape, small.policy, small.axes.get("tp", 1)
    whole_tp = policy_of(plan.job).size("engine.tensor_model_parallel_size")
    return Tiny(
        experts=4 if shape.experts else 0,
        experts_per_token=2 if small.is_routed else 4,
        expert_size=_expert_size(shape, usual),
        tied=shape.tied,
        layers=2 * small.axes.get("pp", 1) if policy.size(VIRTUAL_STAGES) > 1 else 2,
        attention_interval=2 if shape.linear_attention else 1,
        linear_head=REAL_LINEAR_HEAD if policy.backend == "megatron" else usual.linear_head,
        kv_heads=1 if shape.kv_heads < whole_tp else usual.kv_heads,
        linear_key_heads=max(usual.linear_key_heads, tp * small.axes.get("cp", 1)),
        value_heads_per_key=max(1, shape.linear_value_heads // shape.linear_key_heads),
        mtp=shape.mtp,
        files=3,
    )


def _expert_size(shape: Shape, usual: Tiny) -> int:
    """Code that tells a matrix's layout by its shape fails where the matrix is square."""
    hidden = usual.config["text_config"]["hidden_size"]
    return {shape.hidden: hidden, shape.hidden // 2: hidden // 2}.get(shape.expert_size, usual.expert_size)


def _precision(role: Role) -> Precision:
    return "fp32" if role.computes_in_fp32 else "bf16"


def _ppo(policy: Role) -> Ppo:
    low, high = (policy.number(f"own.clip_ratio_{end}", policy.number("own.clip_ratio")) for end in ("low", "high"))
    dual = policy.number("own.clip_ratio_c", 3)
    return Ppo(
        clip_low=low,
        clip_high=high,
        clip_dual=dual,
        entropy_bonus=policy.number("own.entropy_coeff"),
        kl_penalty=policy.number("own.kl_loss_coef") if policy.get("own.use_kl_loss") else 0,
        mean=policy.get("own.loss_agg_mode"),
        weighted=bool(policy.get("algorithm.rollout_correction.rollout_is")),
        ratios=_clear_of(1 - low, 1 + high, dual),
    )


def _clear_of(*corners: float) -> tuple[float, ...]:
    """The usual ratios, each moved to the nearest value at which rounding cannot take it round a corner."""
    steps = (hundredths / 100 for hundredths in range(20, 600))
    clear = [it for it in steps if all(corner <= 0 or abs(math.log(it / corner)) > _CLEARANCE for corner in corners)]
    return tuple(min(clear, key=lambda it: abs(it - usual)) for usual in Ppo().ratios)


def _adam(policy: Role) -> AdamW:
    on_megatron = policy.backend == "megatron"
    first, second = policy.get(f"{ADAM}.betas") or policy.get("optim.betas")
    steps = policy.size("optim.total_training_steps")
    warm_up = max(policy.number("optim.lr_warmup_steps"), 0) or policy.number("optim.lr_warmup_steps_ratio") * steps
    lowest = policy.number("optim.min_lr") / policy.number("optim.lr")
    return AdamW(
        betas=(policy.number(f"{ADAM}.adam_beta1", first), policy.number(f"{ADAM}.adam_beta2", second)),
        epsilon=EPSILON,
        weight_decay=policy.number("optim.weight_decay"),
        decays_vectors=not on_megatron,
        clip=policy.number("optim.clip_grad") or math.inf,
        schedule=policy.get("optim.lr_decay_style" if on_megatron else "optim.lr_scheduler_type"),
        warm_up_steps=max(int(warm_up), 0),
        total_steps=steps,
        floor=lowest if on_megatron else policy.number("optim.min_lr_ratio"),
    )


def _router(policy: Role) -> Router | None:
    """Where each token goes to all experts, the balance loss is a constant."""
    replayed = policy.get("engine.router_replay.mode") == "R3"
    router = Router(z=policy.number(f"{TRANSFORMER}.moe_z_loss_coeff"), replayed=replayed)
    return None if router == Router() else router


def _mtp(policy: Role) -> Mtp | None:
    if not policy.get("model.mtp.enable"):
        return None
    trained, detached = (bool(policy.get(f"model.mtp.{name}")) for name in ("enable_train", "detach_encoder"))
    return Mtp(trained, detached, policy.number("model.mtp.mtp_loss_scaling_factor"))

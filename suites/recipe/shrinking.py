"""A job at toy size, with all that decides which code runs, and the recipe by which the oracle gets its answer."""

from dataclasses import dataclass, replace
from typing import Any

from ascend_hil.recipe.job import Job
from ascend_hil.recipe.layout import VIRTUAL_STAGES, Axes
from ascend_hil.recipe.roles import ACTOR, ROLLOUT, Role, policy_of, roles_of
from ascend_hil.recipe.shapes import Shape
from suites.recipe.folding import folded, ranks_in
from suites.recipe.set_aside import kept_keys
from suites.training.models import REAL_LINEAR_HEAD, Tiny
from suites.training.recipe import AdamW, Lora, Mtp, Ppo, Precision, Recipe, Router

Options = dict[str, Any]  # by a role's short names

_LENGTHS = Recipe().lengths
_SAME_RESPONSES = (47, 48)  # for the MTP loss, which is a mean for each micro-batch
_TOKEN_BUDGET = 120  # a rank needs two or three micro-batches
_CHUNK = 32  # tokens; fewer than most sequences have
_TRANSFORMER = "engine.override_transformer_config"
_ADAM = "optim.override_optimizer_config"


@dataclass(frozen=True)
class SmallJob:
    job: Job
    axes: Axes
    recipe: Recipe
    reference_policy: Recipe | None

    @property
    def ranks(self) -> int:
        return ranks_in(self.axes)

    @property
    def policy(self) -> Role:
        return policy_of(self.job)


def shrunk(whole: Job, shape: Shape, axes: Axes) -> SmallJob:
    job = whole.without(set(whole.settings) - set(kept_keys(whole)))
    job = folded(job.with_settings({"critic.enable": False} if job.trainer == "ppo" else {}), axes)
    policy, *others = roles_of(job)
    recipe = _recipe(policy, shape, axes, routed=all(_precision(role) == "fp32" for role in (policy, *others)))
    options = _optimizer_options(policy, recipe) | _trainer_options(policy, recipe) | _adapter_options(policy, recipe)
    settings = {policy.key(name): value for name, value in options.items()}
    for role in (policy, *others):
        settings |= {role.key(name): value for name, value in _batch_options(role, len(recipe.lengths)).items()}
    reference = next((replace(recipe, precision=_precision(role)) for role in others), None)
    return SmallJob(job.with_settings(settings), axes, recipe, reference)


def _recipe(policy: Role, shape: Shape, axes: Axes, routed: bool) -> Recipe:
    on_megatron = policy.backend == "megatron"
    mtp = _mtp(policy) if on_megatron and shape.mtp else None
    lengths = _SAME_RESPONSES * (len(_LENGTHS) // 2) if mtp and mtp.trained else _LENGTHS
    return Recipe(
        _model(policy, shape, axes, routed),
        _precision(policy),
        lengths=lengths * (2 if axes["dp"] > 2 and policy.batches_sequences else 1),  # two micro-batches for each rank
        temperatures=(policy.number("rollout.temperature", 1),),
        ppo=None if policy.name == "sft" else _ppo(policy),
        lora=Lora() if policy.lora_rank else None,
        optimizer=_adam(policy),
        router=_router(policy) if on_megatron and shape.experts else None,
        mtp=mtp,
    )


def _model(policy: Role, shape: Shape, axes: Axes, routed: bool) -> Tiny:
    """Rounding to bf16 flips a token's experts, so there each token goes to all four."""
    usual, tp = Tiny(), axes.get("tp", 1)
    has_fewer_kv_heads = shape.kv_heads < max(policy.size("engine.tensor_model_parallel_size"), tp)
    return Tiny(
        experts=4 if shape.experts else 0,
        experts_per_token=2 if routed else 4,
        expert_size=_expert_size(shape, usual),
        tied=shape.tied,
        layers=2 * axes.get("pp", 1) if policy.size(VIRTUAL_STAGES) > 1 else 2,
        attention_interval=2,
        linear_head=REAL_LINEAR_HEAD if policy.backend == "megatron" else usual.linear_head,
        kv_heads=1 if has_fewer_kv_heads else usual.kv_heads,
        linear_key_heads=max(usual.linear_key_heads, tp * axes.get("cp", 1)),
        value_heads_per_key=max(1, shape.linear_value_heads // shape.linear_key_heads),
        mtp=shape.mtp,
        files=3,
    )


def _expert_size(shape: Shape, usual: Tiny) -> int:
    """Code that tells a matrix's layout by its shape fails where the matrix is square."""
    hidden = usual.config["text_config"]["hidden_size"]
    return {shape.hidden: hidden, shape.hidden // 2: hidden // 2}.get(shape.expert_size, usual.expert_size)


def _precision(role: Role) -> Precision:
    return "fp32" if role.get("engine.mixed_precision.param_dtype") in ("fp32", "float32") else "bf16"


def _ppo(policy: Role) -> Ppo:
    """The batches keep clear of the suite's own clip ratios. A term that is on gets a weight at which it shows."""
    usual = Ppo()
    return Ppo(
        entropy_bonus=usual.entropy_bonus if policy.number("own.entropy_coeff") else 0,
        kl_penalty=usual.kl_penalty if policy.get("own.use_kl_loss") else 0,
        mean=policy.get("own.loss_agg_mode"),
        weighted=bool(policy.get("algorithm.rollout_correction.rollout_is")),
    )


def _adam(policy: Role) -> AdamW:
    on_megatron = policy.backend == "megatron"
    first, second = policy.get(f"{_ADAM}.betas") or policy.get("optim.betas")
    warms_up = policy.number("optim.lr_warmup_steps") > 0 or policy.number("optim.lr_warmup_steps_ratio") > 0
    return AdamW(
        betas=(policy.number(f"{_ADAM}.adam_beta1", first), policy.number(f"{_ADAM}.adam_beta2", second)),
        weight_decay=policy.number("optim.weight_decay"),
        decays_vectors=not on_megatron,
        clip=policy.number("optim.clip_grad") or float("inf"),
        schedule=policy.get("optim.lr_decay_style" if on_megatron else "optim.lr_scheduler_type"),
        warm_up_steps=2 if warms_up else 0,
    )


def _router(policy: Role) -> Router | None:
    """Where each token goes to all experts, the balance loss is a constant."""
    replayed = policy.get("engine.router_replay.mode") == "R3"
    router = Router(z=policy.number(f"{_TRANSFORMER}.moe_z_loss_coeff"), replayed=replayed)
    return None if router == Router() else router


def _mtp(policy: Role) -> Mtp | None:
    if not policy.get("model.mtp.enable"):
        return None
    trained, detached = (bool(policy.get(f"model.mtp.{name}")) for name in ("enable_train", "detach_encoder"))
    return Mtp(trained, detached, policy.number("model.mtp.mtp_loss_scaling_factor"))


def _optimizer_options(policy: Role, recipe: Recipe) -> Options:
    adam, options = recipe.optimizer, {"optim.lr": recipe.learning_rate}
    options["optim.total_training_steps"] = adam.total_steps
    if policy.number("optim.lr_warmup_steps") > 0:
        options["optim.lr_warmup_steps"] = adam.warm_up_steps
    elif adam.warm_up_steps:
        options["optim.lr_warmup_steps_ratio"] = adam.warm_up_steps / adam.total_steps
    if policy.backend == "megatron":
        return options | {"optim.min_lr": recipe.learning_rate * adam.floor, f"{_ADAM}.adam_eps": adam.epsilon}
    return options | {"optim.min_lr_ratio": adam.floor, f"{_ADAM}.eps": adam.epsilon}


def _trainer_options(policy: Role, recipe: Recipe) -> Options:
    """One update from each batch."""
    options: Options = {"data.train_batch_size": len(recipe.lengths)}
    if policy.get(f"{_TRANSFORMER}.recompute_num_layers"):
        options[f"{_TRANSFORMER}.recompute_num_layers"] = 1
    if (ppo := recipe.ppo) is None:
        return options
    if recipe.router and recipe.router.replayed:  # only that trainer's batch carries the routes
        options["trainer.use_v1"] = False
    return options | {
        f"{ROLLOUT}.name": "hf",  # none starts; "vllm" would be imported
        f"{ACTOR}.ppo_mini_batch_size": len(recipe.lengths),
        f"{ACTOR}.clip_ratio_low": ppo.clip_low,
        f"{ACTOR}.clip_ratio_high": ppo.clip_high,
        f"{ACTOR}.clip_ratio_c": ppo.clip_dual,
        f"{ACTOR}.entropy_coeff": ppo.entropy_bonus,
        f"{ACTOR}.kl_loss_coef": ppo.kl_penalty,
    }


def _adapter_options(policy: Role, recipe: Recipe) -> Options:
    if (lora := recipe.lora) is None:
        return {}
    if policy.backend == "megatron":  # a new B is zero by default, which would leave A without a gradient
        return {"model.lora.rank": lora.rank, "model.lora.alpha": lora.alpha, "model.lora.lora_B_init_method": "xavier"}
    return {"model.lora_rank": lora.rank, "model.lora_alpha": lora.alpha}


def _batch_options(role: Role, sequences: int) -> Options:
    sizes, budgets = ("batch.micro", "old_log_probs.micro"), ("batch.tokens", "old_log_probs.tokens")
    options = {name: 2 for name in sizes if role.size(name) > 1} | dict.fromkeys(budgets, _TOKEN_BUDGET)
    if role.get("own.ppo_micro_batch_size"):
        options["own.ppo_micro_batch_size"] = sequences
    lengths = ("engine.entropy_from_logits_chunk_size", "engine.pad_to_length_bucket")
    return options | {name: _CHUNK for name in lengths if role.get(name)}

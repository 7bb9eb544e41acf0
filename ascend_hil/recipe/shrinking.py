"""The configs of a job at toy size: for its training, its advantages and its rollout. These very configs run."""

from dataclasses import dataclass
from typing import Any

from ascend_hil.recipe.folding import folded, ranks_in
from ascend_hil.recipe.job import Job
from ascend_hil.recipe.layout import Axes
from ascend_hil.recipe.roles import ACTOR, MODEL, ROLLOUT, Role, policy_of, roles_of
from ascend_hil.recipe.shapes import Shape
from ascend_hil.recipe.unsupported import ADVANTAGES_READ, NZ_VARIABLE, ROLLOUT_READS, for_training, only

Options = dict[str, Any]  # by a role's short names

SEQUENCES = 8
LEARNING_RATE = 3e-3  # the reference's, for a toy. At a job's own rate, a wrong update would be lost in rounding
EPSILON = 1e-3  # Adam's. With 1e-8, a first step is only the gradient's sign
ROLLOUT_LORA_RANK = 8  # vllm-ascend's kernels refuse a rank above a layer's outputs, and the toy's gates have 8
TRANSFORMER = "engine.override_transformer_config"
ADAM = "optim.override_optimizer_config"

_TOTAL_STEPS, _WARM_UP_STEPS = 4, 2
_MOST_LORA_RANK = 256
_TOKEN_BUDGET = 120  # a rank needs two or three micro-batches
_CHUNK = 32  # tokens; fewer than most sequences have
# These decide where the trainer has its weights when it exports them for the rollout, and in which dtype.
_OF_THE_EXPORT = tuple(
    f"{ACTOR}.*.{it}" for it in ("param_offload", "optimizer_offload", "offload_policy", "model_dtype")
)


@dataclass(frozen=True)
class SmallJob:
    """One launch of the training."""

    job: Job
    axes: Axes

    @property
    def ranks(self) -> int:
        return ranks_in(self.axes)

    @property
    def policy(self) -> Role:
        return policy_of(self.job)

    @property
    def reference_policy(self) -> Role | None:
        return next((role for role in roles_of(self.job) if role.name == "ref"), None)

    @property
    def is_routed(self) -> bool:
        """Rounding to bf16 flips a token's experts, so there each token goes to all of them."""
        return all(role.computes_in_fp32 for role in roles_of(self.job))

    @property
    def saved_parts(self) -> list[str]:
        return list(self.policy.get("checkpoint.save_contents", [])) if self.policy.saves else []

    @property
    def resumes(self) -> bool:
        loaded = set(self.saved_parts) & set(self.policy.get("checkpoint.load_contents", []))
        return loaded >= {"model", "optimizer", "extra"}


def small_training(whole: Job, axes: Axes) -> SmallJob:
    job = folded(for_training(whole).with_settings({"critic.enable": False} if whole.trainer == "ppo" else {}), axes)
    policy = policy_of(job)
    sequences = SEQUENCES * (2 if axes["dp"] > 2 and policy.batches_sequences else 1)  # two micro-batches for each rank
    options = _optimizer_options(policy) | _trainer_options(policy, sequences) | _adapter_options(policy)
    settings = {policy.key(name): value for name, value in options.items()}
    for role in roles_of(job):
        settings |= {role.key(name): value for name, value in _batch_options(role, sequences).items()}
    return SmallJob(job.with_settings(settings), axes)


def small_advantages(whole: Job) -> Job:
    return only(whole, ADVANTAGES_READ)


def small_rollout(whole: Job, shape: Shape, devices: int, simulated: bool) -> Job:
    policy = policy_of(whole)
    tp = min(policy.size("rollout.tensor_model_parallel_size"), devices, 2)
    spreads_experts = shape.experts and policy.size("rollout.expert_parallel_size") > 1
    settings: Options = {
        f"{ACTOR}.strategy": policy.backend,
        f"{ROLLOUT}.tensor_model_parallel_size": tp,
        f"{ROLLOUT}.expert_parallel_size": tp if spreads_experts else 1,
    }
    if simulated:  # only hardware can capture graphs
        settings[f"{ROLLOUT}.enforce_eager"] = True
    if policy.lora_rank:
        merged = policy.get("model.lora.merge")
        settings[f"{MODEL}.lora_rank"] = min(policy.lora_rank, _MOST_LORA_RANK) if merged else ROLLOUT_LORA_RANK
    if NZ_VARIABLE in whole.settings:
        settings[NZ_VARIABLE] = "0"
    export = only(for_training(whole), _OF_THE_EXPORT).settings
    return only(whole, ROLLOUT_READS).without([f"{MODEL}.lora.rank"]).with_settings({**export, **settings})


def _optimizer_options(policy: Role) -> Options:
    options: Options = {"optim.lr": LEARNING_RATE, "optim.total_training_steps": _TOTAL_STEPS}
    if policy.number("optim.lr_warmup_steps") > 0:
        options["optim.lr_warmup_steps"] = _WARM_UP_STEPS
    elif policy.number("optim.lr_warmup_steps_ratio") > 0:
        options["optim.lr_warmup_steps_ratio"] = _WARM_UP_STEPS / _TOTAL_STEPS
    if policy.backend == "megatron":
        return options | {"optim.min_lr": LEARNING_RATE / 10, f"{ADAM}.adam_eps": EPSILON}
    return options | {f"{ADAM}.eps": EPSILON}


def _trainer_options(policy: Role, sequences: int) -> Options:
    """One update from each batch."""
    options: Options = {"data.train_batch_size": sequences}
    if policy.get(f"{TRANSFORMER}.recompute_num_layers"):
        options[f"{TRANSFORMER}.recompute_num_layers"] = 1
    if policy.name == "sft":
        return options
    if policy.get("engine.router_replay.mode") == "R3":  # only that trainer's batch carries the routes
        options["trainer.use_v1"] = False
    # No rollout starts, and "vllm" would be imported.
    return options | {"rollout.name": "hf", "own.ppo_mini_batch_size": sequences}


def _adapter_options(policy: Role) -> Options:
    if not policy.lora_rank:
        return {}
    rank = min(policy.lora_rank, _MOST_LORA_RANK)
    if policy.backend == "megatron":  # a new B is zero by default, which would leave A without a gradient
        return {"model.lora.rank": rank, "model.lora.lora_B_init_method": "xavier"}
    return {"model.lora_rank": rank}


def _batch_options(role: Role, sequences: int) -> Options:
    sizes, budgets = ("batch.micro", "old_log_probs.micro"), ("batch.tokens", "old_log_probs.tokens")
    options = {name: 2 for name in sizes if role.size(name) > 1} | dict.fromkeys(budgets, _TOKEN_BUDGET)
    if role.get("own.ppo_micro_batch_size"):
        options["own.ppo_micro_batch_size"] = sequences
    lengths = ("engine.entropy_from_logits_chunk_size", "engine.pad_to_length_bucket")
    return options | {name: _CHUNK for name in lengths if role.get(name)}

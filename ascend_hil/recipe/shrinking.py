"""The configs of a job at toy size: for the whole job, and for its rollout on vLLM. These very configs run."""

from dataclasses import dataclass
from typing import Any

from ascend_hil.models.info import ModelInfo
from ascend_hil.recipe.folding import folded, ranks_in
from ascend_hil.recipe.job import JobConfig
from ascend_hil.recipe.layout import Axes
from ascend_hil.recipe.roles import ACTOR, MODEL, REWARD_OPTIONS, ROLLOUT, Role, policy_of, roles_of
from ascend_hil.recipe.unsupported import NZ_VARIABLE, ROLLOUT_READS, for_model, for_training, only

Options = dict[str, Any]  # by a role's short names

LEARNING_RATE = 3e-3  # at a job's own rate the policy hardly moves, so no ratio is clipped and no KL penalty acts
ROLLOUT_LORA_RANK = 8  # vllm-ascend's kernels refuse a rank above a layer's outputs, and the toy's gates have 8
TRANSFORMER = "engine.override_transformer_config"

_MOST_LORA_RANK = 256
_PROMPT, _RESPONSE, _RESPONSE_WITH_TOOLS = 112, 6, 300  # tokens
_TOKEN_BUDGET = 150  # beside a response's. A rank needs two or three micro-batches
_CHUNK = 32  # tokens; fewer than most sequences have
# These decide where the trainer has its weights when it exports them for the rollout, and in which dtype.
_OF_THE_EXPORT = tuple(
    f"{ACTOR}.*.{it}" for it in ("param_offload", "optimizer_offload", "offload_policy", "model_dtype")
)


@dataclass(frozen=True)
class SmallJob:
    """One launch of verl's trainer."""

    job: JobConfig
    axes: Axes
    has_own_rate: bool = False

    @property
    def ranks(self) -> int:
        return ranks_in(self.axes)

    @property
    def policy(self) -> Role:
        return policy_of(self.job)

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


def small_training(whole: JobConfig, shape: ModelInfo, axes: Axes) -> SmallJob:
    job = folded(for_model(for_training(whole), shape), axes)
    policy = policy_of(job)
    sequences = max(4, axes["dp"] * (4 if policy.batches_sequences else 2))  # two micro-batches for each rank
    if policy.name == "sft":
        settings: Options = {"data.train_batch_size": sequences, "trainer.total_training_steps": 2}
    else:
        settings = _loop_options(policy_of(whole), policy, sequences, ranks_in(axes))
    settings |= {policy.key(name): value for name, value in _model_options(policy).items()}
    if policy.saves:
        settings["trainer.save_freq"] = 1
    budget = _TOKEN_BUDGET + settings.get("data.max_response_length", 0)
    for role in roles_of(job):
        options = _batch_options(role, sequences, budget) | (_schedule(role) if role.name != "ref" else {})
        settings |= {role.key(name): value for name, value in options.items()}
    return SmallJob(job.with_settings(settings), axes)


def at_its_own_rate(whole: JobConfig, small: SmallJob) -> SmallJob:
    """One step at the peak. Weights that are kept in bf16 may round it away, which a larger step would hide."""
    settings: Options = {"trainer.total_training_steps": 1}
    own, undone = for_training(whole), ["trainer.save_freq", "trainer.critic_warmup"]
    for role in (each for each in roles_of(own) if each.name != "ref"):
        undone += map(role.key, ("optim.lr", "optim.min_lr", "optim.lr_warmup_steps", "optim.lr_warmup_steps_ratio"))
        settings |= {key: own.get(key) for key in map(role.key, ("optim.lr", "optim.min_lr")) if key in own.settings}
    return SmallJob(small.job.without(undone).with_settings(settings), small.axes, has_own_rate=True)


def small_rollout(whole: JobConfig, shape: ModelInfo, devices: int, simulated: bool) -> JobConfig:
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


def _loop_options(whole: Role, policy: Role, sequences: int, ranks: int) -> Options:
    """Two steps, each with one mini-batch or two. One light engine serves all ranks."""
    trains_mtp = bool(policy.get("model.mtp.enable_train"))  # its loss is a mean for each micro-batch
    group = 1 if whole.size("rollout.n") == 1 else 2 if trains_mtp else 4
    several = whole.size("data.train_batch_size") > whole.size("own.ppo_mini_batch_size")
    uses_tools = (
        policy.get("rollout.multi_turn.enable") or policy.get("rollout.agent.default_agent_loop") == "tool_agent"
    )
    response, waits = _RESPONSE_WITH_TOOLS if uses_tools else _RESPONSE, policy.number("trainer.critic_warmup") > 1
    options: Options = {
        "data.train_batch_size": sequences // group * (1 + several),
        "data.max_prompt_length": _PROMPT,
        "data.max_response_length": response,
        "trainer.total_training_steps": 2 + waits,
        f"{ACTOR}.ppo_mini_batch_size": sequences // group,
        f"{ROLLOUT}.n": group,
        f"{ROLLOUT}.name": "light",
        f"{ROLLOUT}.tensor_model_parallel_size": ranks,
    }
    if "critic.ppo_mini_batch_size" in policy.job.settings:
        options["critic.ppo_mini_batch_size"] = sequences // group
    if waits:
        options["trainer.critic_warmup"] = 2
    if uses_tools:
        options[f"{ROLLOUT}.agent.default_agent_loop"] = "tool_agent"
    if trains_mtp:
        options[f"{ROLLOUT}.ignore_eos"] = True
    lengths = {"max_resp_len": response, "overlong_buffer_cfg.len": response // 2}
    for at in (each for each in REWARD_OPTIONS if policy.get(f"{each}.overlong_buffer_cfg.enable")):
        options |= {f"{at}.{name}": value for name, value in lengths.items() if policy.get(f"{at}.{name}")}
    return options


def _schedule(role: Role) -> Options:
    options: Options = {"optim.lr": LEARNING_RATE}
    if role.number("optim.lr_warmup_steps") > 0:
        options["optim.lr_warmup_steps"] = 1
    elif role.number("optim.lr_warmup_steps_ratio") > 0:
        options["optim.lr_warmup_steps_ratio"] = 0.5
    if role.get("optim.min_lr"):
        options["optim.min_lr"] = LEARNING_RATE / 10
    if role.name != "sft" and role.size("own.ppo_epochs") > 2:
        options["own.ppo_epochs"] = 2
    return options


def _model_options(policy: Role) -> Options:
    options: Options = {}
    if policy.get(f"{TRANSFORMER}.recompute_num_layers"):
        options[f"{TRANSFORMER}.recompute_num_layers"] = 1
    if policy.lora_rank:
        options["model.lora.rank" if policy.backend == "megatron" else "model.lora_rank"] = min(
            policy.lora_rank, _MOST_LORA_RANK
        )
    return options


def _batch_options(role: Role, sequences: int, budget: int) -> Options:
    sizes, budgets = ("batch.micro", "old_log_probs.micro"), ("batch.tokens", "old_log_probs.tokens")
    options = {name: 2 for name in sizes if role.size(name) > 1} | dict.fromkeys(budgets, budget)
    if role.name == "critic":  # the V1 trainer's budget for both of its passes
        options["own.ppo_infer_max_token_len_per_gpu"] = budget
    if role.get("own.ppo_micro_batch_size"):
        options["own.ppo_micro_batch_size"] = sequences
    lengths = ("engine.entropy_from_logits_chunk_size", "engine.pad_to_length_bucket")
    return options | {name: _CHUNK for name in lengths if role.get(name)}

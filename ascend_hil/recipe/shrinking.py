"""A job's configs at toy size, for its training and for its rollout on vLLM. These are the configs that run.

Each parallel axis above 1 becomes 2, in at least one launch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from ascend_hil.models.info import ModelInfo
from ascend_hil.recipe.defect_matches import Catalogue
from ascend_hil.recipe.job import JobConfig, Settings
from ascend_hil.recipe.layout import MEGATRON_AXES, ULYSSES, VIRTUAL_STAGES, Axes, axes_of
from ascend_hil.recipe.roles import ACTOR, MODEL, REWARD_OPTIONS, ROLLOUT, Role, policy_of, roles_of, trained_roles
from ascend_hil.recipe.unsupported_options import NZ_VARIABLE, ROLLOUT_READS, for_model, for_training, only

# MindSpeed reads its own copy of this size.
_COPY_OF_CP = "engine.override_transformer_config.context_parallel_size"

Options = dict[str, Any]  # by a role's short names

LEARNING_RATE = 3e-3  # at a job's own rate the policy hardly moves, so no ratio is clipped and no KL penalty acts
ROLLOUT_LORA_RANK = 8  # vllm-ascend's kernels refuse a rank above a layer's outputs, and the toy's gates have 8
_TRANSFORMER = "engine.override_transformer_config"

_MAX_LORA_RANK = 256
_PROMPT, _RESPONSE, _RESPONSE_WITH_TOOLS = 112, 6, 300  # tokens
_TOKEN_BUDGET = 150  # beside a response's. A rank needs two or three micro-batches
_CHUNK = 32  # tokens; fewer than most sequences have
# These decide where the trainer has its weights when it exports them for the rollout, and in which dtype.
_EXPORT_OPTIONS = tuple(
    f"{ACTOR}.*.{it}" for it in ("param_offload", "optimizer_offload", "offload_policy", "model_dtype")
)


def small_layouts(job: JobConfig, catalogue: Catalogue, devices: int) -> list[Axes]:
    """Few launches that show each axis. None meets a defect that the whole job avoids, as TP without EP would."""
    whole, own = axes_of(policy_of(job), catalogue.shape), catalogue.certain_in(job)
    candidates = sorted(_possible_layouts(whole, devices), key=lambda axes: (-len(_above_1(axes)), _ranks_in(axes)))
    fair = [axes for axes in candidates if catalogue.certain_in(_with_layout(job, axes)) <= own]
    chosen: list[Axes] = []
    missing = _above_1(whole)
    while True:
        best = max(fair or candidates, key=lambda axes: len(_above_1(axes) & missing))
        if chosen and not _above_1(best) & missing:
            return chosen
        chosen.append(best)
        missing -= _above_1(best)


def axes_left_out(whole: Axes, chosen: list[Axes]) -> list[str]:
    return [name for name in whole if whole[name] > 1 and all(axes[name] == 1 for axes in chosen)]


@dataclass(frozen=True)
class SmallJob:
    """One launch of verl's trainer."""

    job: JobConfig
    axes: Axes
    has_own_rate: bool = False

    @property
    def ranks(self) -> int:
        return _ranks_in(self.axes)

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
    job = _with_layout(for_model(for_training(whole), shape), axes)
    policy = policy_of(job)
    sequences = max(4, axes["dp"] * (4 if policy.batches_sequences else 2))  # two micro-batches for each rank
    if policy.name == "sft":
        settings: Options = {"data.train_batch_size": sequences, "trainer.total_training_steps": 2}
    else:
        settings = _loop_options(policy_of(whole), policy, sequences, _ranks_in(axes))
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
    for role in trained_roles(own):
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
        settings[f"{MODEL}.lora_rank"] = min(policy.lora_rank, _MAX_LORA_RANK) if merged else ROLLOUT_LORA_RANK
    if NZ_VARIABLE in whole.settings:
        settings[NZ_VARIABLE] = "0"
    export = only(for_training(whole), _EXPORT_OPTIONS).settings
    return only(whole, ROLLOUT_READS).without([f"{MODEL}.lora.rank"]).with_settings({**export, **settings})


def _ranks_in(axes: Axes) -> int:
    return math.prod(axes.get(name, 1) for name in ("dp", "tp", "pp", "cp", "ulysses"))


def _with_layout(job: JobConfig, axes: Axes) -> JobConfig:
    settings = {"trainer.nnodes": 1, "trainer.n_gpus_per_node": _ranks_in(axes)}
    for role in roles_of(job):
        settings |= {role.key(name): size for name, size in _axis_options(role, axes).items()}
    return job.with_settings(settings)


def _possible_layouts(whole: Axes, devices: int) -> Iterator[Axes]:
    choices: dict[str, tuple[int, ...]] = {name: (1, 2) if size > 1 else (1,) for name, size in whole.items()}
    if "shards" in whole and whole["dp"] > 1:  # shards and replicas take four
        choices["dp"] = (1, 2, 4)
    if "shards" in whole and whole["replicas"] == 1:
        choices["shards"] = (1, 2, 4)
    for sizes in product(*choices.values()):
        axes = dict(zip(whole, sizes, strict=True))
        if _ranks_in(axes) <= devices and _fits(axes):
            yield axes


def _fits(axes: Axes) -> bool:
    if "shards" in axes:
        return axes["shards"] * axes["replicas"] == _ranks_in(axes)
    return (_ranks_in(axes) // axes["pp"]) % (axes.get("ep", 1) * axes.get("etp", 1)) == 0


def _above_1(axes: Axes) -> set[str]:
    return {name for name, size in axes.items() if size > 1}


def _axis_options(role: Role, axes: Axes) -> Settings:
    """A size that is 1 or left to verl stays so."""
    if role.backend == "megatron":
        wanted = {key: axes.get(name, 1) for name, key in MEGATRON_AXES.items()} | {_COPY_OF_CP: axes.get("cp", 1)}
        sizes: dict[str, int | None] = {key: size for key, size in wanted.items() if role.size(key) > 1}
        if role.get(MEGATRON_AXES["etp"]) is None and axes.get("etp") == 1 < axes["tp"]:  # it would follow TP
            sizes[MEGATRON_AXES["etp"]] = 1
        if role.size(VIRTUAL_STAGES) > 1:
            sizes[VIRTUAL_STAGES] = 2 if axes.get("pp", 1) > 1 else None
        return sizes
    shards = {"engine.fsdp_size": axes.get("shards", -1)} if role.number("engine.fsdp_size") > 1 else {}
    return shards | {key: axes.get("ulysses", 1) for key in ULYSSES if role.size(key) > 1}


def _loop_options(whole: Role, policy: Role, sequences: int, ranks: int) -> Options:
    """Two steps, each with one mini-batch or two. One light engine serves all ranks."""
    trains_mtp = bool(policy.get("model.mtp.enable_train"))  # its loss is a mean for each micro-batch
    group = 2 if trains_mtp else 4
    if whole.size("rollout.n") == 1:
        group = 1
    mini_batches = 2 if whole.size("data.train_batch_size") > whole.size("own.ppo_mini_batch_size") else 1
    uses_tools = (
        policy.get("rollout.multi_turn.enable") or policy.get("rollout.agent.default_agent_loop") == "tool_agent"
    )
    response = _RESPONSE_WITH_TOOLS if uses_tools else _RESPONSE
    warms_up = policy.number("trainer.critic_warmup") > 1
    options: Options = {
        "data.train_batch_size": sequences // group * mini_batches,
        "data.max_prompt_length": _PROMPT,
        "data.max_response_length": response,
        "trainer.total_training_steps": 3 if warms_up else 2,
        f"{ACTOR}.ppo_mini_batch_size": sequences // group,
        f"{ROLLOUT}.n": group,
        f"{ROLLOUT}.name": "light",
        f"{ROLLOUT}.tensor_model_parallel_size": ranks,
    }
    if "critic.ppo_mini_batch_size" in policy.job.settings:
        options["critic.ppo_mini_batch_size"] = sequences // group
    if warms_up:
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
    if policy.get(f"{_TRANSFORMER}.recompute_num_layers"):
        options[f"{_TRANSFORMER}.recompute_num_layers"] = 1
    if policy.lora_rank:
        key = "model.lora.rank" if policy.backend == "megatron" else "model.lora_rank"
        options[key] = min(policy.lora_rank, _MAX_LORA_RANK)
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

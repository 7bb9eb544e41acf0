"""Compares a job with the configs that run in its place. Each difference is a gap, unless it is only shrinking.

So a setting that nobody thought of is a gap too. It is not enough that a config has the value: a part of the run must
read that key, and each part that reads it must have the user's value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ascend_hil.globs import matches_any
from ascend_hil.options import OptionCoverage, load_options
from ascend_hil.recipe.job import VARIABLES, WITHHELD, JobConfig, parents_of, spelt
from ascend_hil.recipe.roles import REF, ROLLOUT, has_role

# What shrinking may change. This is the one exception: docs/recipe.md lists the same.
_SCALED = (
    # The toy, its tokens and its scores take the place of the user's model, data and reward function.
    *("*model.path", "*model.tokenizer_path", "*model.custom_chat_template", "data.*", "*custom_reward_function.*"),
    *(f"{ROLLOUT}.multi_turn.{name}_path" for name in ("tool_config", "function_tool")),  # and our tool that of theirs
    *("*.total_training_steps", "*optim.lr_warmup_steps", "*optim.lr_warmup_steps_ratio"),  # -1 or 0 means none
)
# Of tokens, sequences, steps and memory. Any that is above 0 may be scaled.
_AMOUNTS = (
    *("*.ppo_mini_batch_size", "*max_token_len_per_gpu", "*.entropy_from_logits_chunk_size", "*.pad_to_length_bucket"),
    *("trainer.total_epochs", "data.train_batch_size", "data.max_*length", "*.recompute_num_layers"),
    *("trainer.critic_warmup", "*.reward_kwargs.max_resp_len", "*.reward_kwargs.overlong_buffer_cfg.len"),
    *(f"{ROLLOUT}.{name}" for name in ("n", "prompt_length", "response_length", "gpu_memory_utilization")),
    *(f"{ROLLOUT}.{name}" for name in ("max_model_len", "max_num_seqs", "max_num_batched_tokens")),
    f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes",
)
_NOT_DATA = ("data.use_dynamic_bsz", "data.micro_batch_size_per_gpu", "data.pad_mode")
# On a simulated node, which has no graphs.
_GRAPHS = (f"{ROLLOUT}.enforce_eager", f"{ROLLOUT}.*cudagraph_capture_sizes")
_KIND_OF_GRAPHS = f"{ROLLOUT}.engine_kwargs.vllm.compilation_config.cudagraph_mode"
# A reward model, as earlier releases spell it. Its switch is null by default.
_OLD_REWARD_MODEL_KEYS = tuple(
    f"reward_model.{it}" for it in ("enable*", "n_gpus_per_node", "nnodes", "model.*", "rollout.*")
)
# A count above 1 may become 2, but not 1.
_COUNTS = ("*_parallel_size", "*.fsdp_size", "*micro_batch_size_per_gpu", "*.ppo_epochs")


class _Difference(Enum):
    NONE = auto()  # or a count that stayed above 1
    SCALED = auto()
    GAP = auto()


@dataclass(frozen=True)
class RunPart:
    """The whole job with the light engine, or the rollout on vLLM."""

    reads: tuple[str, ...]  # patterns of keys
    configs: Sequence[JobConfig]  # one for each launch; none if this part does not run
    cannot_judge: tuple[str, ...] = ()  # keys that it gets, but whose effect nothing there would show

    def judges(self, key: str) -> bool:
        return matches_any(self.reads, key) and not matches_any(self.cannot_judge, key)


@dataclass(frozen=True)
class ConfigComparison:
    job: JobConfig
    parts: Sequence[RunPart]
    simulated: bool

    def gaps(self) -> dict[str, str]:
        """By key, what happens to it. The keys of a part that does not run are left to that part's own gap."""
        configs = [self.job, *(config for part in self.parts for config in part.configs)]
        found = {}
        for key in dict.fromkeys(key for config in configs for key in config.settings):
            readers = [part for part in self.parts if part.judges(key) and part.configs]
            is_left_to_its_part = not readers and any(part.judges(key) for part in self.parts)
            if self._matters(key) and not is_left_to_its_part and self._difference(key, readers) is _Difference.GAP:
                found[key] = self._reason(key, readers)
        for key in filter(self._matters, self.job.lacking):
            found[key] = "your config lacks it, and verl's default takes its place"
        return found

    def runs_as_given(self, key: str) -> bool:
        """Whether a run can show what this very value does."""
        readers = [part for part in self.parts if part.judges(key)]
        return (
            bool(readers)
            and all(part.configs for part in readers)
            and self._difference(key, readers) is _Difference.NONE
        )

    def _difference(self, key: str, readers: Sequence[RunPart]) -> _Difference:
        if not readers and key not in self.job.settings:  # a launch sets it for its own needs
            return _Difference.NONE
        if readers and all(self._has(part, key) for part in readers):
            return _Difference.NONE
        return _Difference.SCALED if self._may_be_scaled(key) else _Difference.GAP

    def _has(self, part: RunPart, key: str) -> bool:
        given, ran = _value(self.job, key), [_value(config, key) for config in part.configs]
        return given in ran or (matches_any(_COUNTS, key) and _above_1(given) and any(map(_above_1, ran)))

    def _may_be_scaled(self, key: str) -> bool:
        value = _value(self.job, key)
        if key.endswith(".default_agent_loop") and key not in self.job.settings:  # the user's data names the agent
            return True
        if matches_any(_GRAPHS, key) or (key == _KIND_OF_GRAPHS and value != WITHHELD):  # vLLM refuses an unknown kind
            return self.simulated
        if matches_any(_AMOUNTS, key):
            most = 1 if key.endswith("utilization") else math.inf
            return not isinstance(value, int | float) or 0 < value <= most
        return matches_any(_SCALED, key) and key not in _NOT_DATA

    def _matters(self, key: str) -> bool:
        """Whether it can change this job's result."""
        option = load_options().find(key)
        if option and option.coverage is OptionCoverage.NO_EFFECT:
            return False
        for name, section in (("critic", "critic"), ("ref", REF)):
            if key.startswith(f"{section}.") and not has_role(self.job, name):
                return False
        if matches_any(_OLD_REWARD_MODEL_KEYS, key):
            return bool(self.job.get("reward_model.enable") or self.job.get("reward.reward_model.enable"))
        if key == "trainer.resume_from_path":
            return self.job.get("trainer.resume_mode") == "resume_path"
        sections = (it for it in parents_of(key) if it != "reward_model")  # whose switch is for the reward model alone
        switches = (f"{parent}.{name}" for parent in sections for name in ("enable", "enabled"))
        return not any(it != key and it in self.job.defaults and _value(self.job, it) is False for it in switches)

    def _reason(self, key: str, readers: Sequence[RunPart]) -> str:
        if not readers:
            return "no check runs it"
        ran = _value(next(part for part in readers if not self._has(part, key)).configs[0], key)
        if ran is None or _value(self.job, key) == WITHHELD:
            return "verl's default takes its place"
        return f"{spelt(ran)} takes its place"


def setting_name(job: JobConfig, key: str) -> str:
    """For people, with the user's value where that was kept."""
    name = key.removeprefix("actor_rollout_ref.").replace(VARIABLES, "the variable ").replace(WITHHELD, "*")
    value = _value(job, key)
    return name if value == WITHHELD or key in job.lacking else f"{name}={spelt(value)}"


def _value(job: JobConfig, key: str) -> Any:
    if key in job.settings:
        return job.settings[key]
    return job.get(key) if key in job.defaults else None


def _above_1(value: Any) -> bool:
    return isinstance(value, int) and value > 1

"""The models that a job runs. Short names such as `engine.param_offload` mean the same for each, in either trainer."""

from dataclasses import dataclass
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.recipe.job import JobConfig

ACTOR, REF, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "ref", "model", "rollout"))
REWARD_OPTIONS = ("reward_model.reward_kwargs", "reward.reward_kwargs")  # the older spelling replaces the newer
BACKENDS = ("fsdp", "fsdp2", "megatron")  # those that the run can check

_SECTIONS = {"actor": ACTOR, "ref": REF, "critic": "critic"}
_BATCHING = {
    "actor": ("ppo_micro_batch_size_per_gpu", "use_dynamic_bsz", "ppo_max_token_len_per_gpu"),
    "critic": ("ppo_micro_batch_size_per_gpu", "use_dynamic_bsz", "ppo_max_token_len_per_gpu"),
    "ref": ("log_prob_micro_batch_size_per_gpu", "log_prob_use_dynamic_bsz", "log_prob_max_token_len_per_gpu"),
    "sft": ("micro_batch_size_per_gpu", "use_dynamic_bsz", "max_token_len_per_gpu"),
}


@dataclass(frozen=True)
class Role:
    job: JobConfig
    name: str  # actor, ref, critic or sft

    @property
    def backend(self) -> str:
        if self.name != "sft":
            return str(self.job.get(f"{_SECTIONS[self.name]}.strategy"))
        chosen = dict(each.split("=", 1) for each in self.job.groups)
        return str(self.job.get("engine.strategy", chosen.get("engine")))  # Megatron's file names no strategy

    def key(self, short: str) -> str:
        """`own.` is the role's section. A name that is not short stays as it is."""
        own = _SECTIONS.get(self.name, "data")
        if short in (names := ("batch.micro", "batch.dynamic", "batch.tokens")):
            return f"{own}.{_BATCHING[self.name][names.index(short)]}"
        if short.startswith("old_log_probs."):  # only the actor batches that pass in a way of its own
            same = short.replace("old_log_probs.", "batch.")
            return Role(self.job, "ref").key(same).replace(REF, ROLLOUT) if self.name == "actor" else self.key(same)
        if self.name == "sft":
            return short.replace("own.strategy", "engine.strategy")
        fsdp = "fsdp" if self.name == "critic" else "fsdp_config"
        sections = {
            "own": own,
            "engine": f"{own}.{'megatron' if self.backend == 'megatron' else fsdp}",
            "model": "critic.model" if self.name == "critic" else MODEL,
            "optim": f"{own}.optim",
            "checkpoint": f"{own}.checkpoint",
            "rollout": ROLLOUT,
        }
        first, dot, rest = short.partition(".")
        return sections.get(first, first) + dot + rest

    def get(self, short: str, default: Any = None) -> Any:
        return self.job.get(self.key(short), default)

    def size(self, short: str, default: int = 1) -> int:
        value = self.get(short, default)
        if type(value) is not int or value < 1:
            raise HilError(f"{self.key(short)} is not a whole number from 1 up", "Give one.")
        return value

    def number(self, short: str, default: float = 0) -> float:
        value = self.get(short, default)
        if type(value) not in (int, float):
            raise HilError(f"{self.key(short)} is not a number", "Give one.")
        return float(value)

    @property
    def lora_rank(self) -> int:
        return int(self.number("model.lora.rank" if self.backend == "megatron" else "model.lora_rank"))

    @property
    def uses_legacy_bridge(self) -> bool:
        return self.backend == "megatron" and bool(self.get("engine.vanilla_mbridge"))

    @property
    def computes_in_fp32(self) -> bool:
        return self.get("engine.mixed_precision.param_dtype") in ("fp32", "float32")

    @property
    def saves(self) -> bool:
        """The SFT trainer always saves its last step."""
        return self.name == "sft" or self.number("trainer.save_freq") > 0

    @property
    def batches_sequences(self) -> bool:
        """Whether a micro-batch can hold more than one sequence."""
        sizes = ("batch.micro", "old_log_probs.micro")
        return self.batches_by_tokens or any(self.size(each) > 1 for each in sizes)

    @property
    def batches_by_tokens(self) -> bool:
        """A critic always does: verl never tells its engine the size of a micro-batch."""
        return self.name == "critic" or bool(self.get("batch.dynamic"))


def policy_of(job: JobConfig) -> Role:
    return Role(job, "sft" if job.trainer == "sft" else "actor")


def roles_of(job: JobConfig) -> list[Role]:
    """As verl/trainer/ppo/utils.py decides. With LoRA, the reference policy is the actor without its adapters."""
    policy = policy_of(job)
    if job.trainer == "sft":
        return [policy]
    needed = {
        "ref": needs_reference(job) and not policy.lora_rank,
        "critic": job.get("critic.enable", job.get("algorithm.adv_estimator") == "gae"),
    }
    return [policy, *(Role(job, name) for name in needed if needed[name])]


def trained_roles(job: JobConfig) -> list[Role]:
    return [role for role in roles_of(job) if role.name != "ref"]


def has_role(job: JobConfig, name: str) -> bool:
    return any(role.name == name for role in roles_of(job))


def needs_reference(job: JobConfig) -> bool:
    return bool(job.get("algorithm.use_kl_in_reward") or job.get(f"{ACTOR}.use_kl_loss"))

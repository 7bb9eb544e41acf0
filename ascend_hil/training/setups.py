"""A spec and a set-up, written as the Hydra overrides that a user gives to `python -m verl.trainer.main_ppo`."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ascend_hil.training.spec import TrainingSpec

Options = dict[str, Any]  # a part of verl's config; a key may hold dots

ACTOR, REF, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "ref", "model", "rollout"))


@dataclass(frozen=True, kw_only=True)
class EngineSetup:
    """What both engines let a user set. Nothing here may change what training computes."""

    packed: bool = False
    micro_batch: int = 2  # sequences
    token_budget: int | None = None  # for each micro-batch; it turns dynamic batching on
    offload: bool = False  # weights and optimizer stay on the host between calls
    engine_options: Options = field(default_factory=dict)  # more keys of `fsdp_config` or `megatron`
    model_options: Options = field(default_factory=dict)  # more keys of `actor_rollout_ref.model`
    optimizer_options: Options = field(default_factory=dict)  # verl's override_optimizer_config
    more_overrides: tuple[str, ...] = ()  # as a user types them. They come last, and so they win

    def overrides(self, spec: TrainingSpec) -> list[str]:
        """All that verl is told, but for the model's path."""
        parts = _job(spec), self._batching(), {MODEL: self.model_options}, self._engine(spec)
        options = {key: value for part in parts for key, value in flattened(part)}
        return [*(override(key, value) for key, value in options.items()), *self.more_overrides]

    def _engine(self, spec: TrainingSpec) -> Options:
        raise NotImplementedError

    def _batching(self) -> Options:
        if self.token_budget is None:
            inference = {"log_prob_micro_batch_size_per_gpu": self.micro_batch}
            sizes = {ACTOR: {"ppo_micro_batch_size_per_gpu": self.micro_batch}, ROLLOUT: inference, REF: inference}
        else:  # the forward passes inherit both
            sizes = {ACTOR: {"use_dynamic_bsz": True, "ppo_max_token_len_per_gpu": self.token_budget}}
        return {**sizes, f"{MODEL}.use_remove_padding": self.packed}


def override(key: str, value: Any) -> str:
    """`++` sets a key whether or not a release's YAML files list it. verl's classes still refuse an unknown one."""
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w.-]*", value)
    text = value if plain else json.dumps(value, separators=(",", ":"))
    return f"{key}={text}" if key == "model_engine" else f"++{key}={text}"


def flattened(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _job(spec: TrainingSpec) -> Options:
    adam, sequences = spec.optimizer, len(spec.lengths)
    optimizer = {
        "lr": spec.learning_rate,
        "betas": adam.betas,
        "weight_decay": adam.weight_decay,
        "clip_grad": adam.clip,
        "total_training_steps": adam.total_steps,
    }
    return {
        "data.train_batch_size": sequences,
        "trainer.use_v1": len(spec.temperatures) > 1,  # the other trainer has one temperature for a batch
        ROLLOUT: {"name": "hf", "temperature": spec.temperatures[0]},  # none starts; "vllm" would be imported
        ACTOR: {"ppo_mini_batch_size": sequences, "use_torch_compile": False, "optim": optimizer, **_loss(spec)},
    }


def _loss(spec: TrainingSpec) -> Options:
    if (ppo := spec.ppo) is None:
        return {}
    return {
        "clip_ratio_low": ppo.clip_low,
        "clip_ratio_high": ppo.clip_high,
        "clip_ratio_c": ppo.clip_dual,
        "loss_agg_mode": ppo.mean,
        "entropy_coeff": ppo.entropy_bonus,
        "use_kl_loss": True,
        "kl_loss_coef": ppo.kl_penalty,
    }

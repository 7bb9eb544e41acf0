"""verl's config for a case. Only ranks import this."""

import functools
import pickle
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ascend_hil.subjects.verl_adapter.training import composed
from ascend_hil.training.setups import ACTOR, REF, ROLLOUT

_REQUIRED = (
    f"{ACTOR}.ppo_micro_batch_size_per_gpu=1",
    f"{REF}.log_prob_micro_batch_size_per_gpu=1",
    f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=1",
    f"{ROLLOUT}.name=vllm",
)


def config_with(options: dict[str, Any]) -> DictConfig:
    """What Hydra's `++` overrides give. It composes only once, as that takes longer than any case."""
    config: DictConfig = pickle.loads(_defaults())  # several times as fast as deepcopy
    for key, value in options.items():
        OmegaConf.update(config, key, value, force_add=True)
    return config


@functools.cache
def _defaults() -> bytes:
    return pickle.dumps(composed(_REQUIRED))

"""The rank program of the critic on Megatron."""

from typing import Any

from ascend_hil.checks import Rank
from ascend_hil.training.megatron import shards
from ascend_hil.training.megatron.setups import MegatronSetup
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from ascend_hil.training.verl_critic import start_critic, train_one_step


def train(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> Trace:
    def in_fp32(engine: Any) -> None:
        object.__setattr__(engine.engine_config, "dtype", "float32")

    return train_one_step(start_critic(rank.folder, spec, setup, in_fp32), spec, shards.weights, shards.gradients)

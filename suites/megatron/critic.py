"""The rank program of the critic on Megatron."""

from typing import Any

from ascend_hil.ranks import Rank
from suites.megatron import shards
from suites.megatron.setups import Setup
from suites.training.recipe import Recipe
from suites.training.trace import Trace
from suites.training.verl_critic import start_critic, train_one_step


def train(rank: Rank, recipe: Recipe, setup: Setup) -> Trace:
    def in_fp32(engine: Any) -> None:
        object.__setattr__(engine.engine_config, "dtype", "float32")

    return train_one_step(start_critic(rank.folder, recipe, setup, in_fp32), recipe, shards.weights, shards.gradients)

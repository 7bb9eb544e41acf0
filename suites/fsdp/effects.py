"""Rank programs that show whether options take effect in the FSDP engine."""

from collections.abc import Sequence
from typing import Any

import torch

from ascend_hil.ranks import Rank
from suites.fsdp.conduct import first_linear_layer
from suites.fsdp.setups import Setup
from suites.fsdp.worker import start_trainer
from suites.training.operations import operations_of_a_step
from suites.training.recipe import Recipe


def operations(rank: Rank, cases: Sequence[tuple[Recipe, Setup]]) -> list[str]:
    return [operations_of_a_step(start_trainer(rank.folder, recipe, setup)) for recipe, setup in cases]


def describe_a_step(rank: Rank, recipe: Recipe, setup: Setup) -> dict[str, Any]:
    """On one rank, which holds all of the optimizer's state."""
    trainer, types = start_trainer(rank.folder, recipe, setup), set()
    engine = trainer.worker.engine
    first_linear_layer(engine.module).in_proj_qkv.register_forward_hook(lambda _, __, out: types.add(str(out.dtype)))
    trace = trainer.run([0])
    moments = torch.cat([state["exp_avg"].flatten().cpu() for state in engine.optimizer.state.values()])
    changed = [name for name, weight in trace.steps[0].weights.items() if (weight != trace.initial[name]).any()]
    return {
        "clipped_to": round(moments.double().norm().item() / (1 - recipe.optimizer.betas[0]), 2),
        "vision_tower_trains": any(".visual." in name for name in changed),
        "computes_in": sorted(types),
    }

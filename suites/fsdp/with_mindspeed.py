"""Rank programs for FSDP as it runs in verl's images, where importing the engines loads MindSpeed and its patches."""

import sys

import verl.workers.engine  # noqa: F401  (first, as in a job: transformers caches what it then sees of the device)

from ascend_hil.ranks import Rank
from suites.fsdp.conduct import first_linear_layer
from suites.fsdp.setups import Setup
from suites.fsdp.worker import start_trainer
from suites.training.recipe import Recipe
from suites.training.trace import Trace


def train(rank: Rank, recipe: Recipe, setup: Setup) -> tuple[Trace, bool, str]:
    """Also whether verl has loaded MindSpeed, and the module that supplies the delta rule."""
    trainer = start_trainer(rank.folder, recipe, setup)
    rule = first_linear_layer(trainer.worker.engine.module).chunk_gated_delta_rule
    supplier = getattr(rule, "func", rule).__module__
    return trainer.run(), "mindspeed.megatron_adaptor" in sys.modules, supplier

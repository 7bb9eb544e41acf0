"""Rank programs for FSDP as it runs in verl's images, where importing the engines loads MindSpeed and its patches."""

import sys

import verl.workers.engine  # noqa: F401  (first, as in a job: transformers caches what it then sees of the device)

from ascend_hil.checks import Rank
from ascend_hil.training.setups import FsdpSetup
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from ascend_hil.training.verl_steps import start_trainer
from suites.fsdp.programs import first_linear_layer


def train(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> tuple[Trace, bool, str]:
    """Also tells whether verl has loaded MindSpeed, and the module that supplies the delta rule."""
    trainer = start_trainer(rank.folder, spec, setup)
    rule = first_linear_layer(trainer.engine.verl.module).chunk_gated_delta_rule
    supplier = getattr(rule, "func", rule).__module__
    return trainer.run(), "mindspeed.megatron_adaptor" in sys.modules, supplier

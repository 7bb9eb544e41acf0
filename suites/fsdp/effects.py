"""Rank programs that show whether options take effect in the FSDP engine."""

from collections.abc import Sequence
from typing import Any

import torch

from ascend_hil.checks import Rank
from ascend_hil.training.fsdp.setups import FsdpSetup
from ascend_hil.training.fsdp.worker import start_trainer
from ascend_hil.training.operations import operations_of_a_step
from ascend_hil.training.spec import TrainingSpec
from suites.fsdp.conduct import first_linear_layer


def operations(rank: Rank, cases: Sequence[tuple[TrainingSpec, FsdpSetup]]) -> list[str]:
    return [operations_of_a_step(start_trainer(rank.folder, spec, setup)) for spec, setup in cases]


def describe_a_step(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> dict[str, Any]:
    """On one rank, which holds all of the optimizer's state."""
    trainer, types = start_trainer(rank.folder, spec, setup), set()
    engine = trainer.worker.engine
    first_linear_layer(engine.module).in_proj_qkv.register_forward_hook(lambda _, __, out: types.add(str(out.dtype)))
    trace = trainer.run([0])
    moments = torch.cat([state["exp_avg"].flatten().cpu() for state in engine.optimizer.state.values()])
    changed = [name for name, weight in trace.steps[0].weights.items() if (weight != trace.initial[name]).any()]
    return {
        "clipped_to": round(moments.double().norm().item() / (1 - spec.optimizer.betas[0]), 2),
        "vision_tower_trains": any(".visual." in name for name in changed),
        "computes_in": sorted(types),
    }

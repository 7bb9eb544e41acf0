"""Rank programs that take the weights out of the FSDP engine."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from ascend_hil.ranks import Rank
from suites.fsdp.setups import Setup
from suites.fsdp.worker import start_trainer
from suites.training import verl_job
from suites.training.recipe import Recipe
from suites.training.saved_models import Snapshot
from suites.training.trace import Trace, digests
from suites.training.verl_saving import save


def train_and_save(rank: Rank, recipe: Recipe, setup: Setup, folder: Path) -> Snapshot:
    trainer = start_trainer(rank.folder, recipe, setup)
    trainer.step(0)
    for weight in trainer.worker.engine.module.parameters():  # the merger writes bf16, which now loses nothing
        weight.data.copy_(weight.data.bfloat16())
    return save(trainer, folder)


def train_around_older_weights(rank: Rank, recipe: Recipe, setup: Setup) -> tuple[Trace, Trace]:
    """As decoupled PPO does. The second trace is a forward pass with the first weights, made between the steps."""
    from verl.experimental.separation.engine_workers import DetachActorWorker

    with patch.object(verl_job, "ActorRolloutRefWorker", DetachActorWorker):
        trainer = start_trainer(rank.folder, recipe, setup)
    worker = trainer.job.worker
    worker.save_model_to_cpu(0)
    trace = trainer.run([0])
    worker.save_model_to_cpu(1)
    worker.restore_model_from_cpu(0)
    older = Trace(steps={0: trainer.forward_step(0)})
    worker.restore_model_from_cpu(1)
    trace.steps[0].weights = digests(trainer.read_weights(trainer.worker.engine))
    trace.steps[1] = trainer.step(1)
    return trace, older


@dataclass
class _Rollout:
    """Notes what the worker asks of it. It stands where verl's adapter for vLLM would."""

    calls: list[str] = field(default_factory=list)

    async def resume(self, tags: list[str]) -> None:
        self.calls += [f"wake {tag}" for tag in tags]

    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], **how: Any) -> None:
        kinds = {"adapters" if "lora_" in name else "model" for name, _ in weights}
        self.calls.append(f"load {' and '.join(sorted(kinds))}")


def update_a_rollout_twice(rank: Rank, recipe: Recipe, setup: Setup) -> list[str]:
    worker = start_trainer(rank.folder, recipe, setup).job.worker
    worker.rollout, worker.base_sync_done = _Rollout(), False  # as after a start with dummy weights
    worker.config.rollout.name = "vllm"  # any earlier, and verl would import it
    worker.layered_summon = worker.peft_merge = False
    for step in (0, 1):
        asyncio.run(worker.update_weights(global_steps=step))
    return worker.rollout.calls

"""Rank programs that take the weights out of the FSDP engine."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ascend_hil.checks import Rank
from ascend_hil.training.fsdp.setups import FsdpSetup
from ascend_hil.training.fsdp.worker import start_trainer
from ascend_hil.training.saved_models import Snapshot
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from ascend_hil.training.verl_saving import around_older_weights, save


def train_and_save(rank: Rank, spec: TrainingSpec, setup: FsdpSetup, folder: Path) -> Snapshot:
    trainer = start_trainer(rank.folder, spec, setup)
    trainer.step(0)
    for weight in trainer.worker.engine.module.parameters():  # the merger writes bf16, which now loses nothing
        weight.data.copy_(weight.data.bfloat16())
    return save(trainer, folder)


def train_around_older_weights(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> tuple[Trace, Trace]:
    return around_older_weights(lambda: start_trainer(rank.folder, spec, setup))


@dataclass
class _Rollout:
    """Notes what the worker asks of it. It stands where verl's adapter for vLLM would."""

    calls: list[str] = field(default_factory=list)

    async def resume(self, tags: list[str]) -> None:
        self.calls += [f"wake {tag}" for tag in tags]

    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], **how: Any) -> None:
        kinds = {"adapters" if "lora_" in name else "model" for name, _ in weights}
        self.calls.append(f"load {' and '.join(sorted(kinds))}")


def update_a_rollout_twice(rank: Rank, spec: TrainingSpec, setup: FsdpSetup) -> list[str]:
    worker = start_trainer(rank.folder, spec, setup).job.worker
    worker.rollout, worker.base_sync_done = _Rollout(), False  # as after a start with dummy weights
    worker.config.rollout.name = "vllm"  # any earlier, and verl would import it
    worker.layered_summon = worker.peft_merge = False
    for step in (0, 1):
        asyncio.run(worker.update_weights(global_steps=step))
    return worker.rollout.calls

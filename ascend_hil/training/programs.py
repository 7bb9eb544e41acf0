"""The rank programs that both engines share. Each suite has its own for what only its engine can do."""

import gc
import hashlib
import json
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ascend_hil.ranks import Rank
from ascend_hil.training.engine import engine_class
from ascend_hil.training.exports import Snapshot
from ascend_hil.training.setups import EngineSetup
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import LOG_PROBS, StepTrace, Trace
from ascend_hil.training.verl_critic import critic_step, start_critic
from ascend_hil.training.verl_steps import Trainer, start_trainer


def train(rank: Rank, spec: TrainingSpec, setup: EngineSetup) -> Trace:
    with engine_class(setup).excusing_refusals():
        return start_trainer(rank.folder, spec, setup).run()


def train_critic(rank: Rank, spec: TrainingSpec, setup: EngineSetup) -> Trace:
    return critic_step(*start_critic(rank.folder, spec, setup))


def train_and_save(rank: Rank, spec: TrainingSpec, setup: EngineSetup, folder: Path) -> Snapshot:
    trainer = start_trainer(rank.folder, spec, setup)
    trainer.step(0)
    trainer.engine.before_saving()
    return save(trainer, folder)


def run_merger(rank: Rank, backend: str, checkpoint: Path, target: Path) -> None:
    """Runs `python -m verl.model_merger merge`."""
    arguments = ["merge", f"--backend={backend}", f"--local_dir={checkpoint}", f"--target_dir={target}"]
    with patch.object(sys, "argv", ["verl.model_merger", *arguments]):
        runpy.run_module("verl.model_merger", run_name="__main__")


def train_around_older_weights(rank: Rank, spec: TrainingSpec, setup: EngineSetup) -> tuple[Trace, Trace]:
    """As decoupled PPO does. The second trace is a forward pass with the first weights, made between two steps."""
    from verl.experimental.separation.engine_workers import DetachActorWorker

    trainer = start_trainer(rank.folder, spec, setup, worker_class=DetachActorWorker)
    worker = trainer.rl_worker
    worker.save_model_to_cpu(0)
    trace = trainer.run([0])
    worker.save_model_to_cpu(1)
    worker.restore_model_from_cpu(0)
    older = Trace(steps={0: trainer.forward_step(0)})
    worker.restore_model_from_cpu(1)
    trace.steps[0].weights = trainer.weights()
    trace.steps[1] = trainer.step(1)
    return trace, older


def digest_operations(rank: Rank, cases: Sequence[tuple[TrainingSpec, EngineSetup]]) -> list[str]:
    """For one step of each case: every operator and collective in order, with its tensors' shapes and types."""
    return [_digest_of_a_step(start_trainer(rank.folder, spec, setup)) for spec, setup in cases]


def memory_between_calls(rank: Rank, spec: TrainingSpec, setup: EngineSetup) -> dict[str, int]:
    return held_between_calls(start_trainer(rank.folder, spec, setup))


def save(trainer: Trainer, folder: Path) -> Snapshot:
    """The snapshot comes after the save, which must leave the trainer as it was."""
    trainer.rl_worker.save_checkpoint(str(folder), global_step=1)
    tokens = {quantity: rows for quantity, rows in trainer.infer(0).items() if quantity == LOG_PROBS}
    file = Path(trainer.engine.verl.model_config.local_path, "generation_config.json")
    settings = json.loads(file.read_text()) if file.exists() else {}
    settings.pop("transformers_version", None)
    return Snapshot(Trace(trainer.weights(), {0: StepTrace(tokens)}), settings)


def held_between_calls(trainer: Trainer) -> dict[str, int]:
    """Bytes that offloading should free. Attention caches a mask on first use, so the last two are differences."""
    loaded = _in_use()
    trainer.infer(0)
    inferred = _in_use()
    if trainer.spec.trains:
        trainer.worker.train_batch(trainer.inputs(0))
    updated = _in_use()
    trainer.worker.to("cpu")
    return {
        "after loading": loaded,
        "after one of a forward pass and an update": abs(updated - inferred),
        "until a manual offload": updated - _in_use(),
    }


def watch_peak() -> Callable[[], int]:
    """Gives a function for the most bytes that have been in use since, above those in use now."""
    before = _in_use()
    torch.npu.reset_peak_memory_stats()
    return lambda: int(torch.npu.max_memory_allocated()) - before


def _in_use() -> int:
    gc.collect()
    torch.npu.synchronize()
    return int(torch.npu.memory_allocated())


class _OperationDigest(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.hash = hashlib.sha256()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor) and not each.is_nested]
        self.hash.update(repr((str(operator), [(each.shape, each.dtype, each.device) for each in tensors])).encode())
        return operator(*args, **kwargs or {})


def _digest_of_a_step(trainer: Trainer) -> str:
    trainer.reads_tensors = False  # those operations are ours, and not verl's
    with _OperationDigest() as operations:
        trainer.step(0)
    trainer.engine.close()
    return operations.hash.hexdigest()

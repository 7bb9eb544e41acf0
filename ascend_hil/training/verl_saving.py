"""Saves a trainer's model or puts it aside, and runs verl's merger. Only ranks import this."""

import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from ascend_hil.ranks import Rank
from ascend_hil.training import verl_worker
from ascend_hil.training.saved_models import Snapshot
from ascend_hil.training.trace import LOG_PROBS, StepTrace, Trace, digests
from ascend_hil.training.verl_steps import Trainer


def save(trainer: Trainer, folder: Path) -> Snapshot:
    """The snapshot comes after the save, which must leave the trainer as it was."""
    engine = trainer.worker.engine
    trainer.job.worker.save_checkpoint(str(folder), global_step=1)
    tokens = {quantity: rows for quantity, rows in trainer.infer(0).items() if quantity == LOG_PROBS}
    file = Path(engine.model_config.local_path, "generation_config.json")
    settings = json.loads(file.read_text()) if file.exists() else {}
    settings.pop("transformers_version", None)
    return Snapshot(Trace(digests(trainer.read_weights(engine)), {0: StepTrace(tokens)}), settings)


def merge(rank: Rank, backend: str, checkpoint: Path, target: Path) -> None:
    """`python -m verl.model_merger merge`."""
    arguments = ["merge", f"--backend={backend}", f"--local_dir={checkpoint}", f"--target_dir={target}"]
    with patch.object(sys, "argv", ["verl.model_merger", *arguments]):
        runpy.run_module("verl.model_merger", run_name="__main__")


def around_older_weights(start: Callable[[], Trainer]) -> tuple[Trace, Trace]:
    """As decoupled PPO does. The second trace is a forward pass with the first weights, made between two steps."""
    from verl.experimental.separation.engine_workers import DetachActorWorker

    with patch.object(verl_worker, "ActorRolloutRefWorker", DetachActorWorker):
        trainer = start()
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

"""Rank programs that take the weights out of the Megatron engine."""

from pathlib import Path

from ascend_hil.checks import Rank
from ascend_hil.training.megatron.setups import MegatronSetup
from ascend_hil.training.megatron.worker import start_trainer
from ascend_hil.training.saved_models import Snapshot
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from ascend_hil.training.verl_saving import around_older_weights, save


def train_and_save(rank: Rank, spec: TrainingSpec, setup: MegatronSetup, folder: Path) -> Snapshot:
    trainer = start_trainer(rank.folder, spec, setup)
    trainer.step(0)
    return save(trainer, folder)


def save_distributed(rank: Rank, spec: TrainingSpec, setup: MegatronSetup, folder: Path) -> Snapshot:
    """With `use_dist_checkpointing`, an engine would also need a distributed checkpoint to start from."""
    trainer = start_trainer(rank.folder, spec, setup)
    trainer.worker.engine.checkpoint_mananager.use_dist_checkpointing = True
    return save(trainer, folder)


def train_around_older_weights(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> tuple[Trace, Trace]:
    return around_older_weights(lambda: start_trainer(rank.folder, spec, setup))

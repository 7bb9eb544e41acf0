"""The rank program of this area's FSDP checks."""

import contextlib
from unittest.mock import Mock, patch

import torch_npu

from ascend_hil.checks import Rank
from ascend_hil.training.exports import Export
from ascend_hil.training.fsdp_engine import export_for_rollout
from ascend_hil.training.setups import FsdpSetup
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from ascend_hil.training.verl_steps import start_trainer


def train_and_export(
    rank: Rank, spec: TrainingSpec, setup: FsdpSetup, operators: tuple[str, ...]
) -> tuple[Trace, Export, list[str]]:
    """Also lists those of torch_npu's `operators` that training never called."""
    trainer = start_trainer(rank.folder, spec, setup)
    spies = {name: Mock(wraps=getattr(torch_npu, name)) for name in operators}
    with patch.multiple(torch_npu, **spies) if spies else contextlib.nullcontext():
        trace = trainer.run()
    return trace, export_for_rollout(trainer.engine), [it for it in spies if not spies[it].called]

"""The rank program of the FSDP checks. It is forked from the imports of their own area."""

import contextlib
from unittest.mock import Mock, patch

import torch_npu

from ascend_hil.checks import Rank
from ascend_hil.training.fsdp.setups import FsdpSetup
from ascend_hil.training.fsdp.worker import start_trainer
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from suites.fsdp import exports
from suites.fsdp.findings import Export


def train_and_export(
    rank: Rank, spec: TrainingSpec, setup: FsdpSetup, operators: tuple[str, ...]
) -> tuple[Trace, Export, list[str]]:
    """Also those of torch_npu's `operators` that training never called."""
    trainer = start_trainer(rank.folder, spec, setup)
    spies = {name: Mock(wraps=getattr(torch_npu, name)) for name in operators}
    with patch.multiple(torch_npu, **spies) if spies else contextlib.nullcontext():
        trace = trainer.run()
    return trace, exports.for_rollout(trainer.worker.engine, spec), [it for it in spies if not spies[it].called]

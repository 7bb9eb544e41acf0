"""The rank program that shows whether options take effect in the Megatron engine."""

from collections.abc import Sequence

from ascend_hil.checks import Rank
from ascend_hil.subjects.verl_adapter.megatron import parallel_state
from ascend_hil.training.megatron.setups import MegatronSetup
from ascend_hil.training.megatron.worker import start_trainer
from ascend_hil.training.operations import operations_of_a_step
from ascend_hil.training.spec import TrainingSpec


def operations(rank: Rank, cases: Sequence[tuple[TrainingSpec, MegatronSetup]]) -> list[str]:
    found = []
    for spec, setup in cases:
        found.append(operations_of_a_step(start_trainer(rank.folder, spec, setup)))
        parallel_state.destroy_model_parallel()  # verl would keep the last engine's groups
    return found

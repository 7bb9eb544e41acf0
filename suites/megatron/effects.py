"""The rank program that shows whether options take effect in the Megatron engine."""

from collections.abc import Sequence

from ascend_hil.ranks import Rank
from ascend_hil.subjects.verl_adapter.megatron import parallel_state
from suites.megatron.setups import Setup
from suites.megatron.worker import start_trainer
from suites.training.operations import operations_of_a_step
from suites.training.recipe import Recipe


def operations(rank: Rank, cases: Sequence[tuple[Recipe, Setup]]) -> list[str]:
    found = []
    for recipe, setup in cases:
        found.append(operations_of_a_step(start_trainer(rank.folder, recipe, setup)))
        parallel_state.destroy_model_parallel()  # verl would keep the last engine's groups
    return found

"""Whether FSDP2 shares a model's weights unevenly among its ranks. Shrinking must neither hide that nor bring it."""

from dataclasses import dataclass

from ascend_hil.models.info import ModelInfo
from ascend_hil.models.rows import leave_a_short_shard, rows_of
from ascend_hil.models.tensor_table import Shapes
from ascend_hil.recipe.job import JobConfig
from ascend_hil.recipe.layout import assumes_its_ranks, axes_of
from ascend_hil.recipe.roles import Role, roles_of


@dataclass(frozen=True)
class Perhaps:
    """A fact that the input does not settle. It counts as true, and makes a defect possible and not certain."""

    only_with: str


def uneven_shards(role: Role, shape: ModelInfo) -> bool | Perhaps:
    if role.backend != "fsdp2":
        return False
    if assumes_its_ranks(role):
        return Perhaps("a weight whose rows the ranks cannot share evenly")
    ranks, rows = axes_of(role, shape)["shards"], rows_of(shape)
    of_any_model = (shape.vocabulary, shape.hidden) if shape.family else ()
    if leave_a_short_shard((*(rows or of_any_model), role.lora_rank), ranks):
        return True
    return Perhaps(f"a weight whose rows {ranks} ranks cannot share evenly") if rows is None and ranks > 1 else False


def offloads_a_short_shard(small: JobConfig, shape: ModelInfo, weights: Shapes) -> bool:
    """Of the model that a launch really has. With `offload_policy` or `forward_only`, torch offloads and not verl."""
    rows = [each[0] for each in weights.values() if each]
    return any(
        leave_a_short_shard((*rows, role.lora_rank), axes_of(role, shape)["shards"])
        for role in roles_of(small)
        if role.backend == "fsdp2" and role.get("engine.param_offload")
        if not (role.get("engine.offload_policy") or role.get("engine.forward_only"))
    )

"""The parallel axes of a job, whether they fit its devices and model, and whether FSDP2's shards are uneven."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ascend_hil.errors import HilError
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.rows import leave_a_short_shard, rows_of
from ascend_hil.models.tensor_table import Shapes
from ascend_hil.recipe.job import JobConfig
from ascend_hil.recipe.roles import Role, roles_of

Axes = dict[str, int]

MEGATRON_AXES = {
    "tp": "engine.tensor_model_parallel_size",
    "pp": "engine.pipeline_model_parallel_size",
    "cp": "engine.context_parallel_size",
    "ep": "engine.expert_model_parallel_size",
    "etp": "engine.expert_tensor_parallel_size",
}
VIRTUAL_STAGES = "engine.virtual_pipeline_model_parallel_size"
ULYSSES = ("own.ulysses_sequence_parallel_size", "engine.ulysses_sequence_parallel_size")  # the first one wins
UNEVEN_STAGES = tuple(
    f"engine.override_transformer_config.{name}"
    for name in (
        *("num_layers_in_first_pipeline_stage", "num_layers_in_last_pipeline_stage", "pipeline_model_parallel_layout"),
        *("account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split"),
    )
)
_DENSE_AXES = ("tp", "pp", "cp")
_ROLLOUT_AXES = ("tensor_model_parallel_size", "data_parallel_size", "pipeline_model_parallel_size")


def assumes_its_ranks(role: Role) -> bool:
    """The SFT trainer gets its number of ranks from torchrun, so its config may not have it."""
    return role.name == "sft" and "trainer.n_gpus_per_node" not in role.job.settings


def ranks_of(role: Role) -> int:
    """If the config does not say, we assume enough ranks for two copies of the model."""
    ranks = role.size("trainer.nnodes") * role.size("trainer.n_gpus_per_node")
    if not assumes_its_ranks(role):
        return ranks
    if role.backend != "megatron":
        return math.lcm(2 * _ulysses(role), max(1, int(role.number("engine.fsdp_size"))))
    tp, pp, cp, ep, etp = _megatron_sizes(role).values()
    return pp * math.lcm(2 * tp * cp, ep * etp)


def axes_of(role: Role, shape: ModelInfo) -> Axes:
    """Megatron's ep and etp, and FSDP's shards and replicas, divide the same ranks as the others in a second way."""
    ranks = ranks_of(role)
    if role.backend == "megatron":
        sizes = {name: size for name, size in _megatron_sizes(role).items() if shape.experts or name in _DENSE_AXES}
        return {"dp": ranks // (sizes["tp"] * sizes["pp"] * sizes["cp"]), **sizes}
    shards = int(role.number("engine.fsdp_size", -1))
    shards = shards if 0 < shards < ranks else ranks
    return {"dp": ranks // _ulysses(role), "ulysses": _ulysses(role), "shards": shards, "replicas": ranks // shards}


def describe_axes(axes: Axes) -> str:
    """FSDP's shards are shown only if there are replicas too."""
    shown = {name: size for name, size in axes.items() if size > 1 and (name != "shards" or axes["replicas"] > 1)}
    return " ".join(f"{name}={size}" for name, size in shown.items()) or "no parallelism"


def require_possible(role: Role, shape: ModelInfo) -> None:
    if not shape.experts and role.backend == "megatron" and _megatron_sizes(role)["ep"] > 1:
        key = role.key(MEGATRON_AXES["ep"])
        raise HilError(f"{shape.name} is dense, so it has no experts to divide among ranks", f"Set {key}=1.")
    for whole, amount, part, size in _divisions(role, shape):
        if amount % size:
            raise HilError(
                f"the {role.name}'s layout is impossible: {amount} {whole} cannot be divided by {part} = {size}",
                "Change one of them.",
            )


@dataclass(frozen=True)
class Perhaps:
    """A fact that the input does not settle. It counts as true, and makes a defect possible and not certain."""

    only_with: str


def uneven_shards(role: Role, shape: ModelInfo) -> bool | Perhaps:
    """Shrinking must neither hide uneven shards nor introduce them."""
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
    """`weights` are those of the toy. With `offload_policy` or `forward_only`, torch offloads and not verl."""
    rows = [each[0] for each in weights.values() if each]
    return any(
        leave_a_short_shard((*rows, role.lora_rank), axes_of(role, shape)["shards"])
        for role in roles_of(small)
        if role.backend == "fsdp2" and role.get("engine.param_offload")
        if not (role.get("engine.offload_policy") or role.get("engine.forward_only"))
    )


def _divisions(role: Role, shape: ModelInfo) -> Iterator[tuple[str, int, str, int]]:
    ranks, axes = ranks_of(role), axes_of(role, shape)
    if role.backend == "megatron":
        tp, pp, cp, ep, etp = (axes.get(name, 1) for name in MEGATRON_AXES)
        yield "devices", ranks, "TP x PP x CP", tp * pp * cp
        yield "devices", ranks, "EP x ETP x PP", ep * etp * pp
        yield "attention heads", shape.heads, "TP", tp
        yield "linear-attention key heads", shape.linear_key_heads, "TP", tp
        if ep > 1:
            yield "experts", shape.experts, "EP", ep
        if not any(map(role.get, UNEVEN_STAGES)):
            yield "layers", shape.layers, "PP x virtual stages", pp * role.size(VIRTUAL_STAGES)
    else:
        yield "devices", ranks, "ulysses_sequence_parallel_size", axes["ulysses"]
        yield "attention heads", shape.heads, "ulysses_sequence_parallel_size", axes["ulysses"]
        yield "devices", ranks, "fsdp_size", axes["shards"]
    if role.name == "actor" and role.get("rollout.name") and not role.get("rollout.nnodes"):
        sizes = [role.size(f"rollout.{name}") for name in _ROLLOUT_AXES]
        yield "devices", ranks, "the rollout's TP x DP x PP", math.prod(sizes)
        yield "attention heads", shape.heads, "the rollout's TP", sizes[0]


def _megatron_sizes(role: Role) -> Axes:
    tp = role.size(MEGATRON_AXES["tp"])
    return {name: role.size(key, tp if name == "etp" else 1) for name, key in MEGATRON_AXES.items()}


def _ulysses(role: Role) -> int:
    return next((size for size in map(role.size, ULYSSES) if size > 1), 1)

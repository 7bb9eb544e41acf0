"""Lets processes share the sharding plans that DTensor would work out afresh in each of them.

A plan is torch's own, and follows from the operator, its arguments' shapes and placements, and the mesh. It holds no
value, and nothing of the chip. Every operator still runs in every rank.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor._sharding_prop import LocalLRUCache

_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.layout, torch.memory_format)
_EXACT_PLACEMENTS = (Shard, Replicate, Partial)  # others have state that their text leaves out
_RULE_TABLES = ("op_to_rules", "op_strategy_funcs", "op_single_dim_strategy_funcs")
_propagator = DTensor._op_dispatcher.sharding_propagator

_Answer: TypeAlias = OutputSharding | NotImplementedError


class _Unshareable(Exception):
    """An argument that has no exact description."""


class _Call:
    """The description of one call, and the objects of this process that a stored plan refers to."""

    def __init__(self, schema: OpSchema) -> None:
        self.operator = schema.op
        self.meshes: list[DeviceMesh] = []
        rules = [getattr(_propagator, table).get(schema.op) for table in _RULE_TABLES]
        if not all(getattr(rule, "func", rule).__module__.startswith("torch.") for rule in rules if rule):
            raise _Unshareable  # a subject's rule is not the same in all processes
        arguments = self._described((schema.args_schema, sorted(schema.kwargs_schema.items())))
        meshes = [(mesh.device_type, mesh.mesh_dim_names, mesh.shape, mesh.get_coordinate()) for mesh in self.meshes]
        state = torch.get_default_dtype(), torch.npu.device_count()  # the cost of a plan depends on devices per host
        self.key = hashlib.sha256(repr((schema.op, arguments, meshes, state)).encode()).hexdigest()

    def _described(self, value: Any) -> Any:
        if isinstance(value, DTensorSpec):
            if not all(type(each) in _EXACT_PLACEMENTS for each in value.placements):
                raise _Unshareable
            if value.mesh not in self.meshes:
                self.meshes.append(value.mesh)
            return self.meshes.index(value.mesh), [each for name, each in _fields(value).items() if name != "mesh"]
        if isinstance(value, list | tuple):
            return type(value).__name__, *map(self._described, value)
        if isinstance(value, _PLAIN):
            return value
        raise _Unshareable


class _Writer(pickle.Pickler):
    meshes: list[DeviceMesh]

    def persistent_id(self, value: Any) -> int | str | None:
        if isinstance(value, DeviceMesh):
            return self.meshes.index(value)
        return str(value) if isinstance(value, torch._ops.OpOverload) else None

    def reducer_override(self, value: Any) -> Any:
        return (_spec, (_fields(value),)) if isinstance(value, DTensorSpec) else NotImplemented


class _Reader(pickle.Unpickler):
    meshes: list[DeviceMesh]

    def persistent_load(self, reference: int | str) -> Any:
        if isinstance(reference, int):
            return self.meshes[reference]
        namespace, name, overload = reference.split(".")
        return getattr(getattr(getattr(torch.ops, namespace), name), overload)


def _fields(spec: DTensorSpec) -> dict[str, Any]:
    return vars(spec) | {"_hash": None}  # a hash holds only within one process


def _spec(fields: dict[str, Any]) -> DTensorSpec:
    spec = DTensorSpec.__new__(DTensorSpec)
    vars(spec).update(fields)
    return spec


def _shared_plan(folder: Path, make: Callable[[OpSchema], OutputSharding], schema: OpSchema) -> OutputSharding:
    try:
        call = _Call(schema)
    except _Unshareable:
        return make(schema)
    plan = _stored(call, folder) or _made_and_stored(functools.partial(make, schema), call, folder)
    if isinstance(plan, NotImplementedError):
        raise plan
    return plan


def _stored(call: _Call, folder: Path) -> _Answer | None:
    try:
        reader = _Reader(io.BytesIO((folder / call.key).read_bytes()))
        reader.meshes = call.meshes
        plan, schema_info = reader.load()
    except (FileNotFoundError, EOFError, pickle.UnpicklingError):  # a damaged plan is made again
        return None
    if schema_info:  # planning by decomposition notes which arguments torch's own cache must tell apart
        _propagator.op_to_schema_info.setdefault(call.operator, schema_info)
    return plan


def _made_and_stored(make: Callable[[], OutputSharding], call: _Call, folder: Path) -> _Answer:
    try:
        plan: _Answer = make()
    except NotImplementedError as no_plan:  # torch then decomposes the operator, as for each weight in Module.to()
        plan = no_plan
    partial = folder / f"{call.key}.{os.getpid()}"
    # It may name a mesh or an object of its own, and the cache may be full or just deleted.
    with contextlib.suppress(ValueError, pickle.PicklingError, OSError):
        with partial.open("wb") as file:
            writer = _Writer(file)
            writer.meshes = call.meshes
            writer.dump((plan, _propagator.op_to_schema_info.get(call.operator)))
        partial.replace(folder / call.key)
    partial.unlink(missing_ok=True)
    return plan


def share_in(cache: Path) -> None:
    """Also with later runs, for as long as DTensor's source and this file stay as they are."""
    sources = [Path(__file__), *sorted(Path(torch.distributed.tensor.__file__).parent.rglob("*.py"))]
    code = hashlib.sha256(b"".join([repr(torch.version.git_version).encode(), *map(Path.read_bytes, sources)]))
    folder = cache / code.hexdigest()[:16]
    folder.mkdir(exist_ok=True)
    make = type(_propagator).propagate_op_sharding_non_cached.__get__(_propagator)
    _propagator.propagate_op_sharding_non_cached = functools.partial(_shared_plan, folder, make)
    _propagator.propagate_op_sharding = LocalLRUCache(_propagator.propagate_op_sharding_non_cached)

"""A plan that another process stored is the one that torch would make, for that call and no other."""

from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch_npu import _plans

aten = torch.ops.aten
propagator = DTensor._op_dispatcher.sharding_propagator
torchs_own = propagator.propagate_op_sharding_non_cached


def calls(rank):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=4)
    meshes = [init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))]
    for mesh in meshes:
        for placement in (Shard(0), Shard(1), Replicate(), Partial(), Partial("max")):
            for shape, dtype in (((6, 8), torch.float32), ((6, 8), torch.bfloat16), ((12, 4), torch.float32)):
                spec = DTensorSpec(mesh, (placement,) * mesh.ndim, TensorMeta(torch.Size(shape), (shape[1], 1), dtype))
                yield OpSchema(aten.sum.dim_IntList, (spec, [0]), {})
                yield OpSchema(aten.sum.dim_IntList, (spec, [1]), {})
                yield OpSchema(aten.new_zeros.default, (spec, list(shape)), {})  # its local size depends on the rank
                yield OpSchema(aten._to_copy.default, (spec,), {"dtype": torch.float16})
    dist.destroy_process_group()


def facts(plan):
    redistributed = plan.redistribute_schema
    return plan.output_spec, plan.needs_redistribute, redistributed and (redistributed.op, redistributed.args_schema)


def test_each_call_gets_back_its_own_plan(tmp_path):
    for rank in (0, 3):
        for schema in calls(rank):
            made = _plans._shared_plan(tmp_path, torchs_own, schema)
            read = _plans._shared_plan(tmp_path, pytest.fail, schema)
            assert facts(made) == facts(read) == facts(torchs_own(schema)), schema


def test_an_operator_without_a_plan_is_refused_again_and_a_failure_is_not_kept(tmp_path):
    schema, other, *_ = calls(0)
    for make in (Mock(side_effect=NotImplementedError("no strategy")), pytest.fail):
        with pytest.raises(NotImplementedError, match="no strategy"):
            _plans._shared_plan(tmp_path, make, schema)
    with pytest.raises(MemoryError):
        _plans._shared_plan(tmp_path, Mock(side_effect=MemoryError), other)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_rule_from_outside_torch_is_never_shared(tmp_path, monkeypatch):
    schema, *_ = calls(0)
    monkeypatch.setitem(propagator.op_strategy_funcs, schema.op, lambda schema: None)
    assert _plans._shared_plan(tmp_path, lambda schema: "its own", schema) == "its own"
    assert list(tmp_path.iterdir()) == []

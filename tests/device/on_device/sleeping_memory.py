"""The pool under vllm-ascend's sleep: released memory loses its contents, and a write to it is noticed."""

import pytest
import torch
from torch_npu.npu import _pool


@pytest.fixture
def allocations(monkeypatch):
    live = {}
    monkeypatch.setitem(_pool.callbacks, "malloc", lambda handle: live.update({handle[2]: handle}))
    monkeypatch.setitem(_pool.callbacks, "free", live.pop)
    return live


def pooled(make):
    allocator = torch.npu.memory.NPUPluggableAllocator("library", "malloc", "free")
    with torch.npu.memory.use_mem_pool(torch.npu.memory.MemPool(allocator)):
        return make()


def test_the_allocator_hears_of_each_new_storage_and_of_its_end(allocations):
    outside = torch.ones(4, device="npu")
    kept = pooled(lambda: (outside[:2], outside + 1, torch.tensor([1, 2], device="npu")))
    assert set(allocations) == {kept[1].data_ptr(), kept[2].data_ptr()}
    del kept
    assert not allocations


def test_released_memory_comes_back_without_its_contents(allocations):
    weight = pooled(lambda: torch.ones(4, device="npu"))
    _pool.release(*allocations[weight.data_ptr()])
    _pool.map_again(*allocations[weight.data_ptr()])
    assert weight.isnan().all()


def test_a_write_to_released_memory_is_reported(allocations):
    weight = pooled(lambda: torch.ones(4, device="npu"))
    _pool.release(*allocations[weight.data_ptr()])
    weight[1] = 2
    with pytest.raises(RuntimeError, match="written while released"):
        _pool.map_again(*allocations[weight.data_ptr()])

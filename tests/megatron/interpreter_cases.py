"""The fixes to triton's interpreter. test_real_mindspeed.py runs this on a simulated node."""

import pytest
import torch
import triton
import triton.language as tl
from mindspeed.ops.triton import sort_chunks_by_idx
from torch_npu._toolchain import shortcuts, triton_ascend
from torch_npu._toolchain.triton_builder import OutOfBounds


@triton.jit
def multiply_add(x, y, result, shift, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(result + at, tl.load(x + at + shift) * tl.load(y + at) + tl.load(y + at))


def test_bfloat16_is_rounded_as_torch_rounds_it():
    torch.manual_seed(0)
    x, y, result = (torch.randn(1024).bfloat16().npu() for _ in range(3))
    multiply_add[(1,)](x, y, result, 0, N=1024)
    assert torch.equal(result, x * y + y)


def test_a_read_outside_the_arguments_is_nan_with_a_warning():
    x = torch.ones(4).npu()
    with pytest.warns(OutOfBounds):
        multiply_add[(1,)](x, x, x, 1, N=4)
    assert x.isnan().tolist() == [False, False, False, True]


def test_a_write_outside_the_arguments_raises():
    x = torch.ones(4).npu()
    with pytest.raises(triton.TritonError, match="writes outside"):
        multiply_add[(1,)](x, x, torch.ones(3).npu(), 0, N=4)


def test_a_host_tensor_is_refused():
    with pytest.raises(ValueError, match="cpu tensor"):
        multiply_add[(1,)](*[torch.ones(4)] * 3, 0, N=4)


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("with_probs", [True, False])
def test_the_shortcut_for_sorting_is_its_kernel(forward, with_probs, monkeypatch):
    assert shortcuts.shortcut_for(sort_chunks_by_idx._sort_chunks_by_map_kernel.fn)
    tokens, rows, probs = torch.randn(101, 16).bfloat16().npu(), torch.randperm(101).int().npu(), torch.rand(101).npu()
    arguments = tokens, rows, probs if with_probs else None, 101, 16, forward
    quick = sort_chunks_by_idx.sort_chunks_by_map(*arguments)
    monkeypatch.setattr(triton_ascend, "shortcut_for", lambda kernel: None)
    torch.testing.assert_close(quick, sort_chunks_by_idx.sort_chunks_by_map(*arguments), rtol=0, atol=0)


def test_a_kernel_of_the_same_name_is_interpreted():
    def _sort_chunks_by_map_kernel():
        pass

    assert shortcuts.shortcut_for(_sort_chunks_by_map_kernel) is None

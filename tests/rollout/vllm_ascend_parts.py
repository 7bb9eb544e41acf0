"""What the simulated node puts in the place of vllm-ascend's own. test_real_vllm.py runs this on a simulated node."""

import json
import re
from pathlib import Path

import pytest
import torch
import vllm_ascend
import vllm_ascend.ops
from torch_npu._toolchain import triton_ascend
from torch_npu._toolchain.shortcuts import shortcut_for
from vllm_ascend.ops.triton.fla.l2norm import l2norm_fwd
from vllm_ascend.ops.triton.fla.solve_tril import solve_tril
from vllm_ascend.ops.triton.linearnorm.split_qkv_rmsnorm_mrope import triton_split_qkv_rmsnorm_mrope
from vllm_ascend.ops.triton.triton_utils import init_device_properties_triton
from vllm_ascend.utils import enable_custom_op, find_hccl_library


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype).npu()


def inverse():
    lengths = (21, 5)
    blocks = torch.cat([(random(64, 64, dtype=torch.float32) / 8).tril(-1)[:length] for length in lengths])
    return solve_tril(blocks[None, :, None].contiguous(), torch.tensor([0, 21, 26], device="npu"))


def queries_and_keys():
    tensors = random(3, 6 * 256), random(256), random(256), random(3, 3, 64)
    return triton_split_qkv_rmsnorm_mrope(*tensors, 2, 1, 256, 1e-6, [11, 11, 10], True, 64, has_gate=True)


def queries_without_gates():
    tensors = random(3, 4 * 128), random(128), random(128), random(3, 3, 128)
    return triton_split_qkv_rmsnorm_mrope(*tensors, 2, 1, 128, 1e-6, [24, 20, 20], True, 128)


@pytest.mark.parametrize(
    "call", [lambda: l2norm_fwd(random(7, 2, 128)), inverse, queries_and_keys, queries_without_gates]
)
def test_a_shortcut_is_its_kernel(call, monkeypatch):
    init_device_properties_triton()
    found = []
    monkeypatch.setattr(triton_ascend, "shortcut_for", lambda kernel: found.append(shortcut_for(kernel)) or found[-1])
    torch.manual_seed(0)
    quick = call()
    assert any(found)
    monkeypatch.setattr(triton_ascend, "shortcut_for", lambda kernel: None)
    torch.manual_seed(0)
    torch.testing.assert_close(quick, call())


def test_each_operator_has_the_schema_in_the_real_extension():
    assert enable_custom_op()
    [extension] = Path(vllm_ascend.__file__).parent.glob("vllm_ascend_C*.so")
    library = extension.read_bytes()
    names = [name.split("::")[1] for name in torch._C._dispatch_get_all_op_names() if name.startswith("_C_ascend::")]
    assert len(names) >= 10
    for name in names:
        real = re.search(rb"\0(" + name.encode() + rb"\(Tensor[^\0]+)", library)[1].decode()
        assert str(getattr(torch.ops._C_ascend, name).default._schema) == str(
            torch._C.parse_schema(f"_C_ascend::{real}")
        )


def test_finding_hccl_asks_only_whether_there_is_a_cann(monkeypatch, tmp_path):
    """Otherwise nodes with different versions could share no launch that uses HCCL."""
    monkeypatch.setenv("ASCEND_HIL_SIM_QUESTIONS", str(notes := tmp_path / "questions"))
    assert find_hccl_library() == "libhccl.so"
    assert torch.version.cann[0].isdigit()
    assert [json.loads(line)[0] for line in notes.read_text().splitlines()] == ["has_cann", "cann_version"]

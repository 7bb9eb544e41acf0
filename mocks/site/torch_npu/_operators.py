"""torch's own operators, where an NPU takes other calls than the CPU, or gives other results."""

import os
import warnings
from functools import partial
from typing import Any

import torch

from . import _runtime

_EXACT_BELOW = 1 << 18  # elements; the error of a norm is then below a millionth
_library = torch.library.Library("aten", "IMPL")
_fallbacks = torch.library.Library("_", "IMPL")


def _histc(values: torch.Tensor, bins: int = 100, min: float = 0, max: float = 0) -> torch.Tensor:
    """MoE routing counts integer expert ids."""
    counts = torch.histc(torch.ops.sim_npu.host_view(values).double(), bins, min, max)
    return torch.ops.sim_npu.device_view(counts.to(values.dtype), values.device.index, True)


def _repeat_interleave(repeats: torch.Tensor, *, output_size: int | None = None) -> torch.Tensor:
    """The host waits to learn the output's size. vllm-ascend's all-to-all relies on that to receive its splits."""
    if output_size is None:
        torch.npu.synchronize()
    rows = torch.repeat_interleave(torch.ops.sim_npu.host_view(repeats), output_size=output_size)
    return torch.ops.sim_npu.device_view(rows, repeats.device.index, True)


def _gelu(name: str, *tensors: torch.Tensor, approximate: str = "none") -> torch.Tensor:
    """Before A5, torch_npu drops `approximate`, and the kernel that it calls is the tanh formula.

    Sources: Ascend/op-plugin, op_plugin/ops/opapi/Gelu*KernelNpuOpApi.cpp; hicann/ops-nn, activation/gelu/README.md.
    """
    if approximate != "tanh" and os.environ.get("TORCH_NPU_USE_COMPATIBLE_IMPL") != "1":
        approximate = approximate if _runtime.node().traits.exact_gelu else "tanh"
    hosted = map(torch.ops.sim_npu.host_view, tensors)
    result = getattr(torch.ops.aten, name)(*hosted, approximate=approximate)
    return torch.ops.sim_npu.device_view(result, tensors[0].device.index, True)


def _vector_norm(tensor: torch.Tensor, *args: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """The CPU adds one fp32 element after another, and is 1% low for 100 million. An accelerator adds in a tree."""
    hosted = torch.ops.sim_npu.host_view(tensor)
    if tensor.numel() < _EXACT_BELOW or not tensor.is_floating_point():
        norm = torch.ops.aten.linalg_vector_norm(hosted, *args, dtype=dtype)
    else:
        norm = torch.ops.aten.linalg_vector_norm(hosted, *args, dtype=torch.float64).to(dtype or tensor.dtype)
    return torch.ops.sim_npu.device_view(norm, tensor.device.index, True)


def _norms(tensors: list[torch.Tensor], order: float = 2, dtype: torch.dtype | None = None) -> list[torch.Tensor]:
    return [_vector_norm(each, order, dtype=dtype) for each in tensors]


def install() -> None:
    with warnings.catch_warnings(action="ignore"):  # "Overriding a previously registered kernel"
        _library.impl("histc", _histc, "PrivateUse1")
        _library.impl("repeat_interleave.Tensor", _repeat_interleave, "PrivateUse1")
        _library.impl("linalg_vector_norm", _vector_norm, "PrivateUse1")
        _library.impl("_foreach_norm.Scalar", _norms, "PrivateUse1")
        for name in ("gelu", "gelu_backward"):
            _library.impl(name, partial(_gelu, name), "PrivateUse1")
    # torch 2.9 leaves this to the backend. Without it, no operator that lacks a derivative runs, collectives included.
    if not torch._C._dispatch_has_backend_fallback(torch._C.DispatchKey.AutogradPrivateUse1):
        _fallbacks.fallback(torch.library.fallthrough_kernel, "AutogradPrivateUse1")

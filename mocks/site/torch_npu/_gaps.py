"""Calls that an NPU takes and torch alone would refuse."""

import warnings

import torch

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


def install() -> None:
    with warnings.catch_warnings(action="ignore"):  # "Overriding a previously registered kernel"
        _library.impl("histc", _histc, "PrivateUse1")
        _library.impl("repeat_interleave.Tensor", _repeat_interleave, "PrivateUse1")
    # torch 2.9 leaves this to the backend. Without it, no operator that lacks a derivative runs, collectives included.
    if not torch._C._dispatch_has_backend_fallback(torch._C.DispatchKey.AutogradPrivateUse1):
        _fallbacks.fallback(torch.library.fallthrough_kernel, "AutogradPrivateUse1")

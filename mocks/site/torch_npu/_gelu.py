"""Before A5, torch_npu drops GELU's `approximate` argument, and the kernel that it calls is the tanh formula.

Sources: Ascend/op-plugin, op_plugin/ops/opapi/Gelu*KernelNpuOpApi.cpp; hicann/ops-nn, activation/gelu/README.md.
"""

import os
import warnings
from functools import partial

import torch

from . import _runtime

_library = torch.library.Library("aten", "IMPL")


def _on_host(name: str, *tensors: torch.Tensor, approximate: str = "none") -> torch.Tensor:
    if approximate != "tanh" and os.environ.get("TORCH_NPU_USE_COMPATIBLE_IMPL") != "1":
        approximate = approximate if _runtime.node().traits.exact_gelu else "tanh"
    hosted = map(torch.ops.sim_npu.host_view, tensors)
    result = getattr(torch.ops.aten, name)(*hosted, approximate=approximate)
    return torch.ops.sim_npu.device_view(result, tensors[0].device.index, True)


def install() -> None:
    with warnings.catch_warnings(action="ignore"):  # "Overriding a previously registered kernel"
        for name in ("gelu", "gelu_backward"):
            _library.impl(name, partial(_on_host, name), "PrivateUse1")

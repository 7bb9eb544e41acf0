"""`hccl` on gloo. Gloo takes no npu tensors, so each c10d operator is replayed on host views.

A Python ProcessGroup would replace the whole of a `cpu:gloo,npu:hccl` group, hence the operators.
"""

import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import ProcessGroup, ProcessGroupGloo, Work

_POINT_TO_POINT = {"send", "recv_", "recv_any_source_"}
_library = torch.library.Library("c10d", "IMPL")


def _host_group(boxed: torch.ScriptObject) -> torch.ScriptObject:
    group, gloo = ProcessGroup.unbox(boxed), ProcessGroup.BackendType.GLOO
    host = ProcessGroup(dist.HashStore(), group.rank(), group.size())
    host._register_backend(torch.device("cpu"), gloo, group._get_backend(torch.device("npu")))
    host._set_default_backend(gloo)
    return host.boxed()


class _Call:
    """One collective's device tensors, each with the host view that gloo works on."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pairs: list[tuple[torch.Tensor, torch.Tensor]] = []

    def lower(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.lower(element) for element in value]
        if isinstance(value, torch.ScriptObject) and value._type().name() == "ProcessGroup":
            return _host_group(value)
        if not isinstance(value, torch.Tensor):
            return value
        if not value.is_npu:
            raise RuntimeError(f"HCCL {self.name}: Tensors must be NPU and dense, but one is on {value.device}")
        self.pairs.append((torch.ops.sim_npu.host_view(value.detach()), value))
        return self.pairs[-1][0]

    def finish(self, result: Any) -> Any:
        if isinstance(result, list | tuple):
            return type(result)(self.finish(element) for element in result)
        if isinstance(result, torch.Tensor):
            return next(tensor for view, tensor in self.pairs if view is result)
        if isinstance(result, torch.ScriptObject) and self.name not in _POINT_TO_POINT:
            Work.unbox(result).wait()  # device kernels are synchronous, so the next one must find the result
        return result


def _kernel(name: str) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        if name == "scatter_":  # gloo silently sends the wrong bytes of a strided view
            args = (args[0], [[part.contiguous() for part in parts] for parts in args[1]], *args[2:])
        call = _Call(name)
        return call.finish(getattr(torch.ops.c10d, name).default(*call.lower(list(args)), **kwargs))

    return kernel


def _create_backend(store: dist.Store, rank: int, size: int, timeout: timedelta) -> ProcessGroupGloo:
    return ProcessGroupGloo(store, rank, size, timeout)


def install() -> None:
    dist.Backend.register_backend("hccl", _create_backend, devices=["npu"])
    dist.is_hccl_available = lambda: True
    with warnings.catch_warnings(action="ignore"):  # "Overriding a previously registered kernel"
        for qualified in torch._C._dispatch_get_all_op_names():
            namespace, _, name = qualified.partition("::")
            if namespace == "c10d" and torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "PrivateUse1"):
                _library.impl(name, _kernel(name), "PrivateUse1")

"""`hccl` on gloo. Gloo takes no npu tensors, so each c10d operator is replayed on the host.

A Python ProcessGroup would replace the whole of a `cpu:gloo,npu:hccl` group, hence the operators.
"""

import os
import warnings
from datetime import timedelta
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist

from .replay import replay

_LOADED_IN = os.getpid()
_library = torch.library.Library("c10d", "IMPL")


def create_backend(store: dist.Store, rank: int, size: int, timeout: timedelta) -> dist.ProcessGroupGloo:
    if os.environ.get("ASCEND_HIL_SIM_FORKS") == "0" and os.getpid() != _LOADED_IN:
        raise RuntimeError("HCCL cannot start in the fork of a process that has loaded it")
    gloo, interface = dist.ProcessGroupGloo, os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    options = gloo._Options()
    options._devices = [_transport(interface, os.getpid())]
    options._timeout = timeout
    # Each collective is waited for at once. A second worker would only race with the first over gloo's unlocked status.
    options._threads = 1
    return gloo(store, rank, size, options)


@cache
def _transport(interface: str, process: int) -> Any:
    """One for all groups of a process. Each has a thread that wakes 100 times a second, and Megatron makes dozens."""
    gloo = dist.ProcessGroupGloo
    return gloo.create_device(interface=interface) if interface else gloo.create_default_device()


def _comm_name(backend: dist.ProcessGroupGloo, rank: int, init_comm: bool = True) -> str:
    """By which a fused operator finds its group."""
    npu = torch.device("npu")
    groups = (group for group in dist.distributed_c10d._world.pg_map if npu in group._device_types)
    return str(next(group.group_name for group in groups if group._get_backend(npu) is backend))


def install() -> None:
    dist.ProcessGroupGloo.get_hccl_comm_name = _comm_name
    dist.Backend.register_backend("hccl", create_backend, devices=["npu"])
    dist.is_hccl_available = lambda: True
    with warnings.catch_warnings(action="ignore"):  # "Overriding a previously registered kernel"
        for qualified in torch._C._dispatch_get_all_op_names():
            namespace, _, name = qualified.partition("::")
            if namespace == "c10d" and torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "PrivateUse1"):
                _library.impl(name, partial(replay, name), "PrivateUse1")

"""The private names that MindSpeed, vllm-ascend and the harness read."""

import torch
from npu_formulas.limits import unusable

from .. import _runtime
from . import _distributed_c10d as _distributed_c10d

_NPUTaskGroupHandle = unusable("graphs")


def _npu_init() -> None:
    """Every initialisation starts here. The work is in _runtime.py."""


def _npu_setDevice(index: int) -> None:
    _runtime.open_device(index)
    torch._C._accelerator_setDeviceIndex(index)


def _npu_getDeviceCount() -> int:
    return len(_runtime.enter().visible)


def _npu_getDeviceName() -> str:
    _runtime.enter()
    return _runtime.node().soc_name

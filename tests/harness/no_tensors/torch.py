"""Enough of torch for the simulated torch_npu to count, name and open devices. It computes nothing."""

import os
import sys
from unittest.mock import MagicMock

__version__ = "0"
_current = [0]


class Tensor:
    def __init__(self, device):
        self.device = device


def ones(*size, device="cpu"):
    return Tensor(f"npu:{sys.modules['torch_npu'].npu.current_device()}" if device == "npu" else device)


def get_num_threads():
    return 1


def set_num_threads(count):
    os.environ["THREADS_SET_BY_RANK"] = os.environ.get("RANK", "none")


def __getattr__(name):
    """The device's modules name many of torch's classes as they are imported."""
    if name.startswith("_"):
        raise AttributeError(name)
    return type(name, (), {})


_C, ops, accelerator = MagicMock(), MagicMock(), MagicMock()
_C._accelerator_setDeviceIndex, _C._accelerator_getDeviceIndex = _current.append, lambda: _current[-1]
sys.modules["torch.utils._python_dispatch"] = MagicMock(TorchDispatchMode=object)
sys.modules["torch.utils._pytree"] = MagicMock()

import torch_npu  # noqa: E402, F401  (as torch loads its backends)

"""Devices. Which calls initialise the device, and which do not, follows torch_npu/npu/__init__.py and utils.py."""

import os
import re
from dataclasses import dataclass
from typing import Any

import torch

from .. import _C, _questions, _runtime


@dataclass(frozen=True)
class _Properties:
    name: str
    total_memory: int


def init() -> None:
    _runtime.start()


def is_initialized() -> bool:
    return _runtime.started is not None


def device_count() -> int:
    _questions.note_that_the_chip_was_asked()  # generations differ in their number of devices
    return _runtime.device_count()


def is_available() -> bool:
    return _runtime.device_count() > 0


def current_device() -> int:
    init()
    return torch._C._accelerator_getDeviceIndex()


def set_device(device: Any) -> None:
    if (index := _index(device)) >= 0:
        _C._npu_setDevice(index)


class device:
    def __init__(self, device: Any) -> None:
        self.idx, self.prev_idx = _index(device), -1

    def __enter__(self) -> None:
        if self.idx >= 0:
            self.prev_idx = current_device()
            set_device(self.idx)

    def __exit__(self, *args: object) -> None:
        set_device(self.prev_idx)


def synchronize(device: Any = None) -> None:
    init()
    torch._C._accelerator_synchronizeDevice(_index(device))


def ipc_collect() -> None:
    init()


def get_device_name(device_name: Any = None) -> str:
    _valid_index(device_name)
    return _C._npu_getDeviceName()


def get_device_properties(device_name: Any = None) -> _Properties:
    total = _runtime.memory(_valid_index(device_name)).total
    return _Properties(_runtime.node().soc_name, total)


def get_device_capability(device: Any = None) -> tuple[int, int] | None:
    claimed = re.fullmatch(r"(\d+)\.(\d+)", os.environ.get("TORCH_NPU_DEVICE_CAPABILITY", ""))
    return (int(claimed[1]), int(claimed[2])) if claimed else None


def get_soc_version() -> int:
    return _runtime.start().node.soc_number


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return _runtime.start().node.has_bfloat16


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32] if is_bf16_supported() else [torch.float16, torch.float32]


def _index(given: Any) -> Any:
    """None when there is no device to default to. As in torch_npu, the caller's comparison then raises TypeError."""
    if isinstance(given, int):
        return given
    if isinstance(given, device):
        return given.idx
    if given is not None:
        given = torch.device(given)
        if given.type != "npu":
            raise ValueError(f"Expected a npu device, but got: {given}")
        if given.index is not None:
            return given.index
    return current_device() if is_available() else None


def _valid_index(given: Any) -> int:
    index = _index(given)
    if index < 0 or index >= _runtime.device_count():
        raise AssertionError("Invalid device id")
    return index

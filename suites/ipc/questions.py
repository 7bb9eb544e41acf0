"""Questions for verl about IPC. Each takes the mocked node's files, or a rank on the live node."""

import shutil
from collections.abc import Callable
from typing import Any
from unittest import mock

from verl.utils import device

from ascend_hil.subjects.verl_adapter import device as verl

_DAMAGE: dict[str, Callable[[Any], object]] = {
    "no-npu-smi": lambda files: files.smi.unlink(),
    "no-driver-version": lambda files: files.smi.write_text("#!/bin/sh\necho 'Firmware Version : 7.7.0.1.231'\n"),
    "driver-line-cut-short": lambda files: files.smi.write_text("#!/bin/sh\necho 'Software Version'\n"),
    "no-cann": lambda files: shutil.rmtree(files.cann_home),
    "no-install-info": lambda files: files.cann_info.unlink(),
    "no-cann-version": lambda files: files.cann_info.write_text("innerversion=V100R001C25\n"),
}


def supported(_node: Any) -> bool:
    return verl.ipc_supported()


def chosen(_node: Any) -> bool:
    return verl.ipc_chosen()


def floor_checks_made(_node: Any) -> list[tuple[str, ...]]:
    """The arguments of each call of verl's version check, which still runs."""
    calls = []
    check = device.check_ipc_version_support

    def watched(*args: str, **kwargs: str) -> Any:
        calls.append((*args, *kwargs.values()))
        return check(*args, **kwargs)

    with mock.patch.object(device, "check_ipc_version_support", watched):
        verl.ipc_supported()
    return calls


def supported_after(files: Any, damage: str) -> bool:
    _DAMAGE[damage](files)
    return verl.ipc_supported()

"""Keeps a fork server out of CANN's runtime, and lets a forked rank verify that it stayed out.

The runtime reads the device mask once, in its first call of any kind, and a fork inherits the result. A rank whose
server had made such a call would ignore its own mask, and so its lease.
Source: Runtime::GetVisibleDevices and RuntimeKeeper::BootRuntime in https://github.com/hicann/runtime, v9.1.0.
"""

import contextlib
import functools
import os
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from ascend_hil.node.mask import MASK_VARIABLE

_DEVICE_FILE = re.compile(r"/dev/davinci\d+")  # counting devices opens only /dev/davinci_manager
_RUNTIME_LIBRARY = re.compile(rb"libruntime_v\d+\.so")  # the runtime loads it as it starts
_NO_DEVICE = "-1"  # parts of CANN take an empty mask for an unset one


@contextlib.contextmanager
def outside_the_runtime(soc_name: str, report: Path) -> Iterator[None]:
    """For a server's imports. If they need the runtime, this process ends, and `report` says where they did."""
    _hide_devices_from_compiled_code()
    import torch
    import torch_npu

    def leave(where: str) -> NoReturn:
        report.write_text(where)
        os._exit(0)  # an exception could be swallowed, and would not undo the call

    def refuse(*_: object) -> NoReturn:
        leave(_module_being_imported())

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # OpenMP hangs in the fork of a process that has used its threads
    opens_nothing = mock.patch.multiple(torch_npu._C, _npu_init=refuse, _npu_setDevice=refuse)
    try:
        with opens_nothing, _answering_from_the_probe(soc_name):
            yield
    finally:  # an import may also have failed because the runtime had no device for it
        if _runtime_has_started():
            leave("a compiled library")
    torch.set_num_threads(threads)
    _hide_devices_from_compiled_code()  # an import may have set the mask


def renew_thread_pool() -> None:
    """For a forked rank. torch would renew it in autograd's threads, without a lock, and now and then abort."""
    import torch

    torch.set_num_threads(torch.get_num_threads())


def runtime_follows_the_mask() -> bool:
    """For a forked rank, before it computes. This starts the runtime, and opens no device."""
    import torch_npu

    return bool(torch_npu._C._npu_getDeviceCount() == len(os.environ[MASK_VARIABLE].split(",")))


def _hide_devices_from_compiled_code() -> None:
    """Python code still finds the run's devices in os.environ. A runtime that starts here unnoticed finds none.

    So it can open none, and its forks count none, which `runtime_follows_the_mask` notices.
    """
    os.putenv(MASK_VARIABLE, _NO_DEVICE)


@contextlib.contextmanager
def _answering_from_the_probe(soc_name: str) -> Iterator[None]:
    """verl asks whether there is a device as it is imported, and MindSpeed asks for the current one's name."""
    import torch
    import torch_npu

    ask, answering = torch.npu.get_device_name, True
    count = len(os.environ[MASK_VARIABLE].split(","))

    @functools.wraps(ask)
    def get_device_name(*args: Any, **kwargs: Any) -> Any:
        return soc_name if answering else ask(*args, **kwargs)

    torch.npu.get_device_name = get_device_name  # never put back, as imports copy and wrap it
    with mock.patch.multiple(torch_npu._C, _npu_getDeviceCount=lambda: count, _npu_getDeviceName=lambda: soc_name):
        yield
    answering = False


def _runtime_has_started() -> bool:
    import torch

    open_files = (os.path.realpath(descriptor) for descriptor in Path("/proc/self/fd").iterdir())
    loaded = _RUNTIME_LIBRARY.search(Path("/proc/self/maps").read_bytes())
    return bool(loaded or torch.npu.is_initialized() or any(map(_DEVICE_FILE.fullmatch, open_files)))


def _module_being_imported() -> str:
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
    return str(next(frames).f_globals["__name__"])

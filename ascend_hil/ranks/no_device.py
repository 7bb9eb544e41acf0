"""Keeps a fork server off the devices of a node that others share. A fork of an initialised process cannot compute."""

import contextlib
import functools
import os
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

_DEVICE_FILE = re.compile(r"/dev/davinci\d+")  # counting devices opens only /dev/davinci_manager


@contextlib.contextmanager
def without_a_device(report: Path) -> Iterator[None]:
    """Ends this process just before the block would initialise a device, or once it has. `report` then says where."""
    import torch
    import torch_npu

    def leave(where: str) -> NoReturn:
        report.write_text(where)
        os._exit(0)  # an exception could be swallowed, and would not give a device back

    def refuse(*_: object) -> NoReturn:
        leave(_module_being_imported())

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # OpenMP hangs in the fork of a process that has used its threads
    with mock.patch.multiple(torch_npu._C, _npu_init=refuse, _npu_setDevice=refuse):  # Python's two ways to a device
        yield
    torch.set_num_threads(threads)
    if torch.npu.is_initialized() or any(map(_DEVICE_FILE.fullmatch, _open_files())):
        leave("a compiled extension")


@contextlib.contextmanager
def naming_by_index() -> Iterator[None]:
    """`get_device_name()` initialises a device only to learn its index, and MindSpeed calls it as it is imported.

    A node's chips have one name, so in this block the answer is that of device 0, which initialises none.
    """
    import torch

    ask, names = torch.npu.get_device_name, [torch.npu.get_device_name(0)]

    @functools.wraps(ask)
    def get_device_name(*args: Any, **kwargs: Any) -> Any:
        return names[0] if names and not (args or kwargs) else ask(*args, **kwargs)

    torch.npu.get_device_name = get_device_name  # never put back, as imports copy and wrap it
    yield
    names.clear()


def _module_being_imported() -> str:
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
    return str(next(frames).f_globals["__name__"])


def _open_files() -> list[str]:
    return [os.path.realpath(descriptor) for descriptor in Path("/proc/self/fd").iterdir()]

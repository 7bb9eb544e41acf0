"""Streams and events. Waiting on any of them finishes everything, but the race checker knows what was waited for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from npu_formulas.limits import not_modelled

from .utils import _index, current_device, init, set_device


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **kwargs: int) -> Self:
        init()
        if kwargs:  # stream_id, device_index and device_type name an existing stream
            return super().__new__(cls, **kwargs)
        return super().__new__(cls, torch.device("npu", _index(device)), priority=priority)

    @property
    def npu_stream(self) -> int:
        """The handle that a C library takes."""
        return int(self.stream_id)


class Event(torch.Event):
    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Self:
        if interprocess:
            raise not_modelled("events shared between processes")
        return super().__new__(cls, "npu", enable_timing=enable_timing)


def current_stream(device: Any = None) -> Stream:
    init()
    current = torch.accelerator.current_stream(_index(device))
    return Stream(stream_id=current.stream_id, device_index=current.device_index, device_type=current.device_type)


def default_stream(device: Any = None) -> Stream:
    current = current_stream(device)
    return Stream(stream_id=0, device_index=current.device_index, device_type=current.device_type)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


@contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    if stream is None:
        yield
        return
    previous_device, previous = current_device(), current_stream(stream.device)
    set_stream(stream)
    try:
        yield
    finally:
        set_stream(previous)
        set_device(previous_device)


def is_current_stream_capturing() -> bool:
    return False

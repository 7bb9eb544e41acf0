"""On PYTHONPATH, notes when each line of the watched files first runs in each process.

A line is written at once, because the ranks of a failing launch are killed, and a forked rank starts afresh.
"""

import os
import sys
import threading
import time
from types import FrameType
from typing import Any

_WATCHED = frozenset(os.environ["ASCEND_HIL_TRACED_FILES"].split(os.pathsep))
_LOG = os.open(os.environ["ASCEND_HIL_TRACE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_seen: set[tuple[str, int]] = set()


def _on_call(frame: FrameType, _event: str, _argument: Any) -> Any:
    return _on_line if frame.f_code.co_filename in _WATCHED else None


def _on_line(frame: FrameType, _event: str, _argument: Any) -> Any:
    if (place := (frame.f_code.co_filename, frame.f_lineno)) not in _seen:
        _seen.add(place)
        os.write(_LOG, f"{time.time()}\t{place[1]}\t{place[0]}\n".encode())
    return _on_line


def _start_afresh() -> None:
    _seen.clear()
    if torch := sys.modules.get("torch"):  # autograd's own threads take no trace function
        torch.autograd.set_multithreading_enabled(False)


os.register_at_fork(after_in_child=_start_afresh)
threading.settrace(_on_call)
sys.settrace(_on_call)

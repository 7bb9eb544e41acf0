"""What instrumented modules call. Processes mark lines in a mapped file, so a killed rank loses none.

Each of xdist's workers has a file for itself and its ranks, so that a mark belongs to the check that it is running.
"""

import builtins
import functools
import mmap
import os
import sys
from collections.abc import Mapping
from pathlib import Path

MARK = "__ascend_hil_mark__"  # a builtin, because Ray pickles the globals of a function with it
WORKER_VARIABLE = "PYTEST_XDIST_WORKER"


def own_marks(marks: Path | str) -> str:
    return f"{marks}{os.environ.get(WORKER_VARIABLE, '')}"


@functools.cache
def attach(marks: str, size: int) -> None:
    own: set[int] = set()

    def mark(index: int) -> None:
        own.add(index)
        _mapped(own_marks(marks), size)[index] = 1

    def mark_inherited() -> None:
        """A forked rank depends on all that its parents ran, such as their imports."""
        shared = _mapped(own_marks(marks), size)
        for index in own:
            shared[index] = 1

    setattr(builtins, MARK, mark)
    os.register_at_fork(after_in_child=mark_inherited)


def watch(indexes: Mapping[str, int]) -> None:
    """Marks each of these files when it is opened."""

    def on_event(event: str, arguments: tuple) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            index = indexes.get(os.path.normpath(arguments[0]))
            if index is not None:
                getattr(builtins, MARK)(index)

    sys.addaudithook(on_event)


@functools.cache
def _mapped(path: str, size: int) -> mmap.mmap:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)  # not open(), which a check may have replaced
    try:
        os.ftruncate(descriptor, size)
        return mmap.mmap(descriptor, size)
    finally:
        os.close(descriptor)

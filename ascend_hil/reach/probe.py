"""What instrumented modules call. All processes of a run mark lines in one mapped file, so a killed rank loses none."""

import builtins
import functools
import mmap
import os
from pathlib import Path

MARK = "__ascend_hil_mark__"  # a builtin, because Ray pickles the globals of a function with it


@functools.cache
def attach(path: str) -> None:
    with Path(path).open("r+b") as file:
        shared = mmap.mmap(file.fileno(), 0)
    own: set[int] = set()

    def mark(index: int) -> None:
        own.add(index)
        shared[index] = 1

    def mark_inherited() -> None:
        """A forked rank depends on all that its parents ran, such as their imports."""
        for index in own:
            shared[index] = 1

    setattr(builtins, MARK, mark)
    os.register_at_fork(after_in_child=mark_inherited)

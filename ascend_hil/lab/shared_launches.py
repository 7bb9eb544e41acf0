"""Results of launches that serve several checks, in any of a run's processes."""

import contextlib
import fcntl
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ascend_hil.errors import HilError
from ascend_hil.files import write_whole

Result = TypeVar("Result")

_BYTES_KEPT = 256 << 20


class SharedLaunches:
    """Keeps the most recently used. A process that wants a launch which is under way waits for it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def result(self, key: str, launch: Callable[[], Result]) -> Result:
        file = self._folder / f"{key}.result"
        with file.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with contextlib.suppress(FileNotFoundError):
                stored: Result = pickle.loads(file.read_bytes())
                os.utime(file)
                return stored
            result = launch()
            with contextlib.suppress(HilError):  # on a full disk, the next check launches again
                write_whole(file, pickle.dumps(result))
        self._forget_the_oldest()
        return result

    def _forget_the_oldest(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # another process is doing the same
            files = sorted(self._folder.glob("*.result"), key=lambda file: file.stat().st_mtime)
            while len(files) > 1 and sum(file.stat().st_size for file in files) > _BYTES_KEPT:
                files.pop(0).unlink()

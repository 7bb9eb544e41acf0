"""Results of launches that serve several checks, in any of a run's processes."""

import contextlib
import fcntl
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from ascend_hil.errors import HilError
from ascend_hil.files import write_whole

Result = TypeVar("Result")

_BYTES_KEPT = 256 << 20


class StoredResult:
    def __init__(self, file: Path) -> None:
        self._file = file

    def read(self) -> Any:
        """None if there is none."""
        with contextlib.suppress(FileNotFoundError):
            stored = pickle.loads(self._file.read_bytes())
            os.utime(self._file)
            return stored
        return None

    def write(self, result: object) -> None:
        with contextlib.suppress(HilError):  # on a full disk, the next check launches again
            write_whole(self._file, pickle.dumps(result))


class SharedLaunches:
    """Keeps the most recently used. A process that wants a launch which is under way waits for it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def result(self, key: str, launch: Callable[[], Result]) -> Result:
        with self.entry(key) as entry:
            result: Result = entry.read()
            if result is None:
                entry.write(result := launch())
        return result

    @contextlib.contextmanager
    def entry(self, key: str) -> Iterator[StoredResult]:
        """For this process alone, until the block ends."""
        with (self._folder / f"{key}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield StoredResult(self._folder / f"{key}.result")
        self._forget_the_oldest()

    def _forget_the_oldest(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # another process is doing the same
            files = sorted(self._folder.glob("*.result"), key=lambda file: file.stat().st_mtime)
            while len(files) > 1 and sum(file.stat().st_size for file in files) > _BYTES_KEPT:
                files.pop(0).unlink()

"""A check's folder for large files. Its path is the same on each generation, so that their launches can be equal."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple, Self

from ascend_hil.lab.fork_servers import name_for
from ascend_hil.record.model import name_of

_MOST_BYTES_COPIED = 64 << 20


class File(NamedTuple):
    mode: int
    content: bytes | None  # None for a folder


Files = Mapping[Path, File]  # by relative path, the oldest first


@dataclass(frozen=True)
class CheckFolder:
    path: Path

    @classmethod
    def of(cls, run_scratch: Path, check_id: str) -> Self:
        return cls(run_scratch / f"checkpoint-{name_for(name_of(check_id))}")

    @contextlib.contextmanager
    def held(self) -> Iterator[Path]:
        """Empty, and for one generation at a time."""
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(self.path, ignore_errors=True)  # what a killed worker left
            self.path.mkdir(mode=0o700)
            try:
                yield self.path
            finally:
                shutil.rmtree(self.path, ignore_errors=True)

    def files(self) -> Files | None:
        """None if they are too large to copy, or if one is a link or a special file."""
        stats = {path: path.lstat() for path in sorted(self.path.rglob("*"))}
        are_plain = all(S_ISDIR(it.st_mode) or (S_ISREG(it.st_mode) and it.st_nlink == 1) for it in stats.values())
        if not are_plain or sum(it.st_size for it in stats.values()) > _MOST_BYTES_COPIED:
            return None
        return {
            path.relative_to(self.path): File(stats[path].st_mode, path.read_bytes() if path.is_file() else None)
            for path in sorted(stats, key=lambda path: stats[path].st_mtime_ns)
        }

    def change(self, before: Files, after: Files) -> None:
        """In place, since the check may hold a file open."""
        for name in sorted(before, reverse=True):
            if name not in after or S_ISDIR(after[name].mode) != S_ISDIR(before[name].mode):
                (Path.rmdir if S_ISDIR(before[name].mode) else Path.unlink)(self.path / name)
        for name, (_, content) in sorted(after.items()):
            if content is None:
                (self.path / name).mkdir(exist_ok=True)
            elif name not in before or before[name].content != content:
                (self.path / name).write_bytes(content)
        past = time.time_ns() - 10**9  # the kernel's coarse clock must stamp the next write as later
        for age, (name, file) in enumerate(after.items()):
            (self.path / name).chmod(file.mode)
            os.utime(self.path / name, ns=(past + age * 1000,) * 2)

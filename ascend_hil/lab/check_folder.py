"""A check's folder for large files. Its path is the same on each generation, so that their launches can be equal."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ascend_hil.lab.fork_servers import name_for
from ascend_hil.record.model import name_of

Files = Mapping[str, bytes | None]  # by relative path; None for a folder

_MOST_BYTES_COPIED = 64 << 20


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
            self.restore({})
            try:
                yield self.path
            finally:
                shutil.rmtree(self.path, ignore_errors=True)

    def files(self) -> Files | None:
        """None if they are too large to copy, or if one is a link or a special file."""
        paths = sorted(self.path.rglob("*"))
        if any(path.is_symlink() or not (path.is_file() or path.is_dir()) for path in paths):
            return None
        if sum(path.stat().st_size for path in paths) > _MOST_BYTES_COPIED:
            return None
        return {str(path.relative_to(self.path)): path.read_bytes() if path.is_file() else None for path in paths}

    def restore(self, files: Files) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir(mode=0o700)
        for name, content in files.items():
            if content is None:
                (self.path / name).mkdir()
            else:
                (self.path / name).write_bytes(content)

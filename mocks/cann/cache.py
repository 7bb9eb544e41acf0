"""Folders of the cache that take a while to make."""

import fcntl
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path


def made_once(folder: Path, make: Callable[[Path, Mapping[str, str]], None]) -> Path:
    """`make` gets an empty folder to fill, and the environment for its tools.

    Their temporary files stay in the cache, where the next attempt removes what a killed one has left.
    """
    if folder.is_dir():
        return folder
    partial = folder.with_name(f"{folder.name}.partial")
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            return folder
        shutil.rmtree(partial, ignore_errors=True)
        try:
            (partial / "result").mkdir(parents=True)
            make(partial / "result", os.environ | {"TMPDIR": str(partial)})
            (partial / "result").rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder

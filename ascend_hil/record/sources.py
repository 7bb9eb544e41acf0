"""Opening whatever a user names as a run: a folder, its `run.json`, or a packed archive."""

import os
from collections.abc import Iterable
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.record.archive import MANIFEST_NAME, read_archive, verify_unpacked
from ascend_hil.record.model import Run
from ascend_hil.record.store import RECORD_NAME, load_run


def is_archive(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".zip" or file.read(2) == b"PK"
    except OSError:
        return False


def folder_of(path: Path) -> Path:
    """The folder that holds the logs of a run that is not packed."""
    return path if path.is_dir() else path.parent


def open_run(path: Path) -> Run:
    if path.is_file() and is_archive(path):
        return read_archive(path)
    if path.is_dir() and not (path / RECORD_NAME).exists():
        inner = next(path.glob(f"*/{RECORD_NAME}"), None)
        remedy = f"Name a run folder, such as {inner.parent if inner else 'reports/latest'}."
        raise HilError(f"the folder {path} has no {RECORD_NAME}", remedy)
    if (path.is_dir() or path.name == RECORD_NAME) and (folder_of(path) / MANIFEST_NAME).is_file():
        verify_unpacked(folder_of(path))
    return load_run(path)


def distinct(paths: Iterable[Path]) -> list[Path]:
    """`reports/latest reports/runs/*` names the latest run twice."""
    first: dict[str, Path] = {}
    for path in paths:
        first.setdefault(os.path.realpath(path / RECORD_NAME if path.is_dir() else path), path)
    return list(first.values())

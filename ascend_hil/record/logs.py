"""Reading the logs that a record names."""

import os
from pathlib import Path

LOGS_FOLDER = "logs"
RESULTS_FOLDER = "allure-results"


def find_log(run_folder: Path, relative: str) -> Path | None:
    """Records come from other people, so a path in one must not reach the reader's own files."""
    try:
        path = (run_folder / relative).resolve()
        return path if path.is_relative_to(run_folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def both_ends(path: Path, room: int) -> str:
    """The whole text if it has at most `room` bytes, else its first and last lines."""
    left_out = path.stat().st_size - room
    with path.open("rb") as file:
        if left_out <= 0:
            return _text(file.read())
        head = _text(file.read(room // 2))
        file.seek(left_out, os.SEEK_CUR)
        tail = _text(file.read(room // 2))
    # Whole lines only: half a secret would not be recognised as one.
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n[about {left_out} bytes left out; the original run folder has the whole log]\n{tail}"


def _text(raw: bytes) -> str:
    """Logs are UTF-8, but may be cut within a character."""
    return raw.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")

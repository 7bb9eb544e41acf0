"""Allure's history, as one file for each generation of each rendered run.

Allure itself appends to a single file, so rendering a run twice would make it its own predecessor.
"""

import contextlib
import json
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.record.model import Run
from ascend_hil.report.allure_check import digest, milliseconds

KEPT = 10


def entry_path(history_folder: Path, run: Run, generation: str) -> Path:
    return history_folder / generation / f"{milliseconds(run.started):015}-{digest(run.id)[:8]}.json"


def write_earlier(entry: Path, allure_file: Path) -> None:
    """Give Allure the entries that precede this one. A damaged entry is left out."""
    lines = []
    for path in sorted(path for path in entry.parent.glob("*.json") if path < entry)[-KEPT:]:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            point = json.loads(path.read_bytes())
            lines += [json.dumps(point) + "\n"] if point["testResults"] else []
    allure_file.write_text("".join(lines))


def keep_latest(allure_file: Path, entry: Path, run: Run) -> None:
    """Store the entry that Allure has appended. History is a convenience, so a read-only folder is no error."""
    point = json.loads(allure_file.read_bytes().splitlines()[-1])
    point["timestamp"] = milliseconds(run.started)
    for result in point["testResults"].values():  # each later page embeds every entry
        result.pop("trace", None)
        result["labels"] = []
    with contextlib.suppress(OSError, HilError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_whole(entry, json.dumps(point))
        for old in sorted(entry.parent.glob("*.json"))[: -KEPT - 1]:
            old.unlink()

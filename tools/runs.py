"""How every tool starts pytest."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.files import temporary_folder
from ascend_hil.paths import root
from ascend_hil.record.model import Run
from ascend_hil.record.store import RECORD_NAME, load_run

ASCEND_HIL = (sys.executable, "-P", "-m", "ascend_hil")
PYTEST = (sys.executable, "-m", "pytest", "-p", "no:cacheprovider")
SIMULATED = (*PYTEST, "--node=sim")


@dataclass(frozen=True)
class PytestResult:
    status: int
    output: str  # only its end
    run: Run | None  # None if pytest wrote no record


def run_checks(
    arguments: Sequence[str],
    first_on_path: Sequence[Path] = (),
    *,
    folder: Path | None = None,
    project: Path | None = None,
    show_output: bool = False,
) -> PytestResult:
    """On a simulated node. The run replaces `folder`, or else is not kept. `project` is a copy of ours to run in."""
    with temporary_folder("ascend-hil-run-") as scratch:
        folder = folder or scratch
        shutil.rmtree(folder, ignore_errors=True)
        done = subprocess.run(
            [*SIMULATED, f"--run-dir={folder}", *arguments],
            cwd=project or root(),
            env=with_path(first_on_path),
            stdout=None if show_output else subprocess.PIPE,
            stderr=None if show_output else subprocess.STDOUT,
            errors="replace",
        )
        run = load_run(folder) if (folder / RECORD_NAME).exists() else None
        return PytestResult(done.returncode, (done.stdout or "")[-3000:], run)


def with_path(folders: Sequence[Path]) -> Mapping[str, str]:
    """This process's environment, with these folders first on Python's path."""
    entries = [*map(str, folders), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, entries))}

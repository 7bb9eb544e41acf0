"""Runs checks on an instrumented copy of the installed subjects, and tells which lines each one ran."""

import os
import subprocess
import sys
from collections.abc import Sequence

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder
from ascend_hil.paths import root
from ascend_hil.record.model import JUDGED
from ascend_hil.record.store import load_run
from ascend_hil.review.reach import recorder
from ascend_hil.review.reach.tracing import Tracer
from tools.faults.needs import package_of
from tools.faults.plant import copy_package


def trace(files: Sequence[str], selection: Sequence[str]) -> list[recorder.Traced]:
    """Only for checks that were judged: the others may have stopped before they reached anything."""
    with temporary_folder("ascend-hil-trace-") as scratch:
        copy, folder = scratch / "subjects", scratch / "run"
        for file in {package_of(file): file for file in files}.values():
            copy_package(file, copy)
        tracer = Tracer(copy, files)
        path = os.pathsep.join(filter(None, [str(copy), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "pytest", "-p", recorder.__name__, "-n0", "--node=sim", "--deadline-scale=3"]
        done = subprocess.run(
            [*command, f"--run-dir={folder}", *selection],
            cwd=root(),
            env=os.environ | {"PYTHONPATH": path, recorder.MARKS_VARIABLE: str(tracer.marks)},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise HilError("the checks fail with nothing changed", f"Fix that first:\n{done.stdout[-3000:]}")
        return [each for each in recorder.traces_of(load_run(folder).checks, tracer) if each.check.outcome in JUDGED]

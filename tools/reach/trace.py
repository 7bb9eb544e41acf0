"""Runs checks on an instrumented copy of the installed subjects, and tells which lines each one ran."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder
from ascend_hil.paths import root
from ascend_hil.reach import recorder
from ascend_hil.reach.tracing import Line, Tracer
from ascend_hil.record.model import JUDGED, Check
from ascend_hil.record.store import load_run
from tools.faults.needs import package_of
from tools.faults.plant import copy_package


@dataclass(frozen=True)
class Traced:
    check: Check  # its duration is at least that of each check that started a launch for it
    lines: set[Line]


def trace(files: Sequence[str], selection: Sequence[str]) -> list[Traced]:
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
            raise HilError("the checks fail with nothing changed", f"Mend that first:\n{done.stdout[-3000:]}")
        return _attributed(load_run(folder).checks, recorder.notes_of(tracer.marks), tracer)


def _attributed(checks: Sequence[Check], notes: Path, tracer: Tracer) -> list[Traced]:
    by_id = {check.id: check for check in checks}
    starters: dict[str, Traced] = {}  # by the key of the shared launch
    traced: list[Traced] = []
    at_start: set[Line] = set()
    for check_id, launches, marks in map(json.loads, notes.read_text().splitlines()):
        if check_id == recorder.START:
            at_start = tracer.lines(marks)
            continue
        check, lines = by_id[check_id], tracer.lines(marks)
        served_by = [starters[key] for key in launches if key in starters]
        seconds = max([check.duration, *(each.check.duration for each in served_by)])
        lines = lines.union(*(each.lines for each in served_by), at_start if lines or check.needs.mocked else ())
        traced.append(Traced(replace(check, duration=seconds), lines))
        starters = dict.fromkeys(launches, traced[-1]) | starters
    return [each for each in traced if each.check.outcome in JUDGED]

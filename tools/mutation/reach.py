"""Which checks run which upstream lines."""

import bisect
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.record.model import Check, Outcome
from ascend_hil.record.store import load_run
from tools.faults.plant import installed_file


@dataclass(frozen=True)
class Reach:
    checks: Sequence[Check]
    by_line: dict[tuple[str, int], set[str]]

    def runs(self, file: str, lines: Iterable[int]) -> bool:
        return any((file, line) in self.by_line for line in lines)

    def checks_for(self, file: str, lines: Iterable[int]) -> list[str]:
        """Those that ran the lines, quickest first, then those that may have read another check's launch."""
        direct = set().union(*(self.by_line.get((file, line), ()) for line in lines))
        judged = [check for check in self.checks if check.outcome in (Outcome.PASSED, Outcome.KNOWN_DEFECT)]
        ordered = sorted(judged, key=lambda check: (check.id not in direct, check.id in direct and check.duration))
        return [check.id for check in ordered if check.id in direct or not check.device_uses]


def trace(files: Sequence[str], markers: str) -> Reach:
    paths = {str(installed_file(file)): file for file in files}
    with tempfile.TemporaryDirectory(prefix="ascend-hil-trace-") as scratch:
        log, folder = Path(scratch, "trace"), Path(scratch, "run")
        environment = {
            "PYTHONPATH": str(Path(__file__).with_name("tracer")),
            "ASCEND_HIL_TRACE": str(log),
            "ASCEND_HIL_TRACED_FILES": os.pathsep.join(paths),
        }
        command = [
            sys.executable,
            "-m",
            "pytest",
            "--node=sim",
            f"--run-dir={folder}",
            "--deadline-scale=3",
            "-m",
            markers,
        ]
        done = subprocess.run(command, cwd=root(), env=os.environ | environment, capture_output=True, text=True)
        if done.returncode:
            raise HilError(f"-m '{markers}' fails with no fault planted", f"Mend that first:\n{done.stdout[-3000:]}")
        checks = sorted(load_run(folder).checks, key=lambda check: check.started or 0)
        starts = [check.started or 0 for check in checks]
        by_line = defaultdict(set)
        for entry in log.read_text().splitlines():
            when, line, path = entry.split("\t")
            by_line[paths[path], int(line)].add(checks[max(0, bisect.bisect(starts, float(when)) - 1)].id)
    return Reach(checks, dict(by_line))

"""The time and memory of a command, and the baseline that most figures are a multiple of."""

import contextlib
import os
import resource
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.ranks.processes import adopt_orphans, descendants, wait_for_children

IMPORT = (sys.executable, "-c", "import verl")
_LOGS = root() / "build" / "bench"
_SAMPLE_SECONDS = 5.0
_FROM_MAKE_BENCH = ("MAKEFLAGS", "ARGS")  # its ARGS would reach the make that is timed


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the most that the process tree held at a sample
    cpu_seconds: float  # of the whole tree, which other load on the machine changes little


def timed(*command: str, status: int = 0) -> Cost:
    """It raises if the command ends with another status, and keeps the log of its output only then."""
    adopt_orphans()  # or their time would count for nobody
    environment = {name: value for name, value in os.environ.items() if name not in _FROM_MAKE_BENCH}
    _LOGS.mkdir(parents=True, exist_ok=True)
    log = _LOGS / f"{time.time_ns()}-{os.getpid()}.log"
    started, used, peak = time.perf_counter(), _cpu_seconds(), 0.0
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=root(), env=environment, stdout=output, stderr=output) as process,
    ):
        while process.returncode is None:
            try:
                process.wait(_SAMPLE_SECONDS)
            except subprocess.TimeoutExpired:
                peak = max(peak, sum(map(_gigabytes, descendants(os.getpid()))))
    seconds = time.perf_counter() - started
    wait_for_children(_SAMPLE_SECONDS)
    if process.returncode != status:
        raise HilError(f"`{shlex.join(command)}` ended with status {process.returncode}", f"Its output is in {log}")
    log.unlink()
    return Cost(seconds, peak, _cpu_seconds() - used)


def baseline() -> Cost:
    """The median of a few, since one import is short enough to vary by a fifth."""
    return median([timed(*IMPORT) for _ in range(3)])


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def ratio(seconds: float, base: float) -> str:
    return f"{seconds:.1f} s / {base:.1f} s = {seconds / base:.1f}"


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _gigabytes(pid: int) -> float:
    """Proportional size, which counts once the pages that forks share."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024 / 1e9
    return 0.0

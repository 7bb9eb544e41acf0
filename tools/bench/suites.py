"""Whole runs, each beside its baseline: `python -m tools.bench.suites [ROW ...]`."""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ascend_hil.paths import root
from ascend_hil.ranks.processes import adopt_orphans, descendants, wait_for_children
from ascend_hil.record.store import load_run

_SAMPLE_SECONDS = 5.0
_IMPORT = ("-c", "import verl")
_SIMULATED = ("-m", "pytest", "--node=sim")
_FOUND = ("-m", "ascend_hil", "sim", "a5", "--", sys.executable, "-m", "pytest")  # probed, as a lab node is
_CI = ("--stack=current", "-n2")


class Row(NamedTuple):
    command: Sequence[str]  # Python's arguments
    baseline: Sequence[str]
    limit: float  # the greatest ratio that we accept
    times: int


def _on_a_found_node(*selection: str, limit: float, times: int) -> Row:
    return Row((*_FOUND, "-m", "a5", *selection), (*_SIMULATED, "-m", "a5", *selection), limit, times)


ROWS = {
    "found-quick": _on_a_found_node("--level=quick", limit=2, times=3),
    "found-bucketed": _on_a_found_node("suites/transfer/test_bucketed.py", limit=2, times=3),
    "found-standard": _on_a_found_node(limit=3, times=1),
    "identity": Row((*_SIMULATED, "-m", "a5 and (identity or ipc)"), _IMPORT, 2.5, 3),
    "quick": Row((*_SIMULATED, "-m", "a5", "--level=quick"), _IMPORT, 3, 3),
    "first-release": Row((*_SIMULATED, *_CI, "-p", f"{__package__}._first_release"), _IMPORT, 40, 1),
    "make-sim": Row(("-m", "tools.sim", str(Path(sys.executable).parent), *_CI), _IMPORT, 70, 1),
}


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the most that the process tree held at a sample
    cpu_seconds: float  # of the whole tree, which other load on the machine changes little


def timed(*arguments: str) -> Cost:
    adopt_orphans()  # or their time would count for nobody
    started, used, peak = time.perf_counter(), _cpu_seconds(), 0.0
    with subprocess.Popen([sys.executable, *arguments], cwd=root(), stdout=subprocess.DEVNULL) as process:
        while process.returncode is None:
            try:
                process.wait(_SAMPLE_SECONDS)
            except subprocess.TimeoutExpired:
                peak = max(peak, sum(map(_gigabytes, descendants(os.getpid()))))
    seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"python {' '.join(arguments)} failed, so its time means nothing. Run it by hand to see why.")
    wait_for_children(_SAMPLE_SECONDS)
    return Cost(seconds, peak, _cpu_seconds() - used)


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


def baseline() -> float:
    return timed(*_IMPORT).seconds


def _latest_outcomes() -> dict[str, object]:
    return {check.id: (check.outcome, check.defect) for check in load_run(root() / "reports" / "latest").checks}


def measure(name: str, row: Row) -> None:
    runs, baselines, differing = [], [timed(*_IMPORT)] if row.baseline == _IMPORT else [], set()
    for _ in range(row.times):
        runs.append(timed(*row.command))
        outcomes = _latest_outcomes()
        baselines.append(timed(*row.baseline))
        differing |= {check for check, _ in outcomes.items() ^ _latest_outcomes().items()}
    run, base = (Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in (runs, baselines))
    print(
        f"{name}, {len(outcomes)} checks: {run.seconds:.1f} s / {base.seconds:.1f} s = "
        f"{run.seconds / base.seconds:.1f} (at most {row.limit:g}); CPU {run.cpu_seconds:.1f} s / "
        f"{base.cpu_seconds:.1f} s = {run.cpu_seconds / base.cpu_seconds:.1f}; "
        f"{max(each.gigabytes for each in runs):.1f} GB",
        flush=True,
    )
    if differing:
        sys.exit(f"These checks end differently in the baseline: {', '.join(sorted(differing))}")


def main(*names: str) -> None:
    if unknown := set(names) - set(ROWS):
        sys.exit(f"There is no row {', '.join(sorted(unknown))}. Choose from {', '.join(ROWS)}.")
    baseline()  # warms the page cache; `make sim` warms the rest
    for name in names or ROWS:
        measure(name, ROWS[name])


if __name__ == "__main__":
    main(*sys.argv[1:])

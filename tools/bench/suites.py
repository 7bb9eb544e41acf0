"""The time of whole runs, as multiples of `python -c "import verl"`, and their peak memory."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ascend_hil.paths import root
from ascend_hil.ranks.processes import descendants

# Each with its arguments, the greatest ratio that we accept, and how often it is repeated.
RUNS = {
    '-m "a5 and (identity or ipc)"': (["-m", "a5 and (identity or ipc)"], 2.5, 3),
    "-m a5 --level quick": (["-m", "a5", "--level=quick"], 6, 3),
    "three generations at standard, -n 2": (["--stack=current", "-n2"], 70, 1),
}
_SAMPLE_SECONDS = 5.0


def timed(*arguments: str) -> tuple[float, float]:
    """Wall seconds, and the most memory that the process tree held at a sample, in GB."""
    started, peak = time.perf_counter(), 0.0
    with subprocess.Popen([sys.executable, *arguments], cwd=root(), stdout=subprocess.DEVNULL) as process:
        while process.returncode is None:
            try:
                process.wait(_SAMPLE_SECONDS)
            except subprocess.TimeoutExpired:
                peak = max(peak, sum(map(_gigabytes, descendants(os.getpid()))))
    if process.returncode:
        sys.exit(f"python {' '.join(arguments)} failed, so its time means nothing. Run it by hand to see why.")
    return time.perf_counter() - started, peak


def _gigabytes(pid: int) -> float:
    """Proportional size, which counts once the pages that forks share."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024 / 1e9
    return 0.0


def baseline() -> float:
    return timed("-c", "import verl")[0]


def pytest_run(arguments: list[str]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        return timed("-m", "pytest", "--node=sim", f"--run-dir={folder}", *arguments)


def main() -> None:
    baseline()  # warms the page cache; `make sim` warms the rest
    for name, (arguments, limit, times) in RUNS.items():
        baselines, results = [baseline()], []
        for _ in range(times):
            results.append(pytest_run(arguments))
            baselines.append(baseline())
        seconds, base = statistics.median(each for each, _ in results), statistics.median(baselines)
        memory = max(peak for _, peak in results)
        print(
            f"{name}: {seconds:.1f} s / {base:.1f} s = {seconds / base:.1f} (at most {limit}); {memory:.1f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""The cost of the race checker: `python -m tools.bench.races [PYTEST ARGUMENTS]`, by default for simulated A5."""

import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

from ascend_hil.paths import root
from tools.bench.suites import timed

_LIMIT = 1.25


def _cpu_seconds(checker: int, selection: tuple[str, ...]) -> float:
    results = root() / "build" / f"races-{checker}"
    shutil.rmtree(results, ignore_errors=True)
    pytest = (sys.executable, "-m", "pytest", "--node=sim", f"--run-dir={results}", *selection)
    return timed("env", f"ASCEND_HIL_SIM_RACES={checker}", *pytest).cpu_seconds


def main(*selection: str) -> None:
    with ProcessPoolExecutor(2) as pool:  # side by side, so that both meet the same load
        on, off = pool.map(_cpu_seconds, (1, 0), [selection or ("-m", "a5")] * 2)
    print(f"with the checker and without: {on:.0f} s / {off:.0f} s = {on / off:.2f} in CPU time (at most {_LIMIT})")


if __name__ == "__main__":
    main(*sys.argv[1:])

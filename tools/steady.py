"""`python -m tools.steady [PYTEST ARGUMENTS]`: repeat the standard run in several ways, and fail if outcomes differ."""

import argparse
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ascend_hil.paths import root
from ascend_hil.record.model import Run
from ascend_hil.record.store import RECORD_NAME, load_run

_FOLDER = root() / ".tools" / "steady"


def manner(number: int) -> list[str]:
    """Every second run is shuffled and reuses no launch, and every fifth is in one process."""
    afresh = [f"--shuffle={number}", "--no-reuse"] if number % 2 == 0 else []
    return [*([] if number % 5 == 0 else ["-n2"]), *afresh]


def differences(runs: Sequence[Run]) -> Iterator[str]:
    by_run = [{check.id: f"{check.outcome} {check.defect or ''}".strip() for check in run.checks} for run in runs]
    for check in sorted(set().union(*by_run)):
        seen = defaultdict(list)
        for number, outcomes in enumerate(by_run, start=1):
            seen[outcomes.get(check, "absent")].append(str(number))
        if len(seen) > 1:
            yield f"{check}: " + "; ".join(f"{outcome} in run {', '.join(when)}" for outcome, when in seen.items())


def run_once(number: int, arguments: Sequence[str]) -> Run:
    folder = _FOLDER / str(number)
    command = [sys.executable, "-m", "pytest", "--node=sim", f"--run-dir={folder}", *manner(number), *arguments]
    done = subprocess.run([*command, "-p", "no:cacheprovider"], cwd=root(), capture_output=True, text=True)
    if not ((folder / RECORD_NAME).exists() and (run := load_run(folder)).complete):
        sys.exit(f"Run {number} did not complete. Its output ends:\n{(done.stdout + done.stderr)[-2000:]}")
    print(f"run {number} {' '.join(manner(number))}: {done.stdout.splitlines()[-1].strip('= ')}", flush=True)
    return run


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.steady", description=__doc__, allow_abbrev=False)
    parser.add_argument("--runs", type=int, default=10)
    args, arguments = parser.parse_known_args()
    if args.runs < 2:
        parser.error("one run has nothing to be compared with; give --runs=2 or more")
    shutil.rmtree(_FOLDER, ignore_errors=True)
    runs = [run_once(number, arguments) for number in range(1, args.runs + 1)]
    unsteady = list(differences(runs))
    print(*unsteady, f"{len(unsteady)} of {len(runs[0].checks)} checks differ. The records are in {_FOLDER}.", sep="\n")
    return 1 if unsteady else 0


if __name__ == "__main__":
    raise SystemExit(main())

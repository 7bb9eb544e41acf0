"""The cost of `gate` and of the index on 100 runs, beside their cost on 10: `python -m tools.bench.gate`."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ascend_hil import cli
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.record.sources import open_run
from ascend_hil.report.index import write_index
from tools.must_pass import LIST
from tools.sample_runs import saved, simulated_run

FEW, MANY = 10, 100


def gate(folders: list[Path]) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        code = cli.main(["gate", "--policy", "ci", *map(str, folders)])
    assert code == 0, "the sample runs should pass"


def index(folders: list[Path]) -> None:
    write_index([open_run(folder) for folder in folders], folders[0])


def cpu_seconds(work: Callable[[list[Path]], None], folders: list[Path]) -> float:
    started = time.process_time()
    work(folders)
    return time.process_time() - started


def main() -> None:
    entries = [entry for entry in load_must_pass(LIST) if entry.level != "full"]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [saved(simulated_run(entries, id=f"run-{n}"), Path(scratch) / str(n)) for n in range(MANY)]
        print(f"CPU seconds, for runs of {len(entries)} checks read from disk")
        for work in (gate, index):
            work(folders[:1])  # imports
            few, many = (cpu_seconds(work, folders[:number]) for number in (FEW, MANY))
            print(f"{work.__name__:6} {FEW} runs {few:.2f}   {MANY} runs {many:.2f}   ratio {many / few:.1f}")


if __name__ == "__main__":
    main()

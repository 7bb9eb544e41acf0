"""`python -m tools.matrix`: check the list of known defects against older releases.

It fails if the known defects disagree with what ran. After correcting an entry, `make matrix ARGS=--reuse` repeats only
what disagreed.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.paths import root
from ascend_hil.plugin.outcomes import SEE_THE_FIRST
from ascend_hil.record.model import FAILURES, Check, Outcome, Run
from ascend_hil.record.store import RECORD_NAME, load_run, save_run
from tools.install.wheels import unpacked_wheel
from tools.must_pass import collected
from tools.runs import run_checks

VERL = ("0.7.1", "0.8.0", "0.9.0", "0.9.1")
TRANSFORMERS = ("5.3.0", "5.4.0", "5.10.4")
_TOOLS = root() / ".tools"
_LOAD_A_MODEL = ("suites/stack/", "suites/fsdp/", "suites/megatron/", "suites/transfer/test_loop.py")

Pair = tuple[str, str]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.matrix", description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--reuse", action="store_true", help="keep earlier runs, and repeat only the checks that disagreed"
    )
    args = parser.parse_args()
    pairs = list(itertools.product(VERL, TRANSFORMERS))
    for pair in pairs:
        _wheels(pair)
    defects = load_defects(root() / "suites")
    checks = checks_to_run(collected(), defects)
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = dict(zip(pairs, pool.map(lambda pair: _run_pair(pair, checks, args.reuse), pairs), strict=True))
    problems = [f"verl {v}, transformers {t}: {each}" for (v, t), run in runs.items() for each in disagreements(run)]
    if problems:
        print("\n".join([*problems, f"The known defects disagree with what ran, {len(problems)} times."]))
        return 1
    print(f"The known defects agree with what ran, on {len(runs)} pairs of releases.")
    return 0


def checks_to_run(entries: Sequence[RequiredCheck], defects: Sequence[KnownDefect]) -> list[str]:
    """Level standard on A5, and above it the checks of any defect that standard cannot show."""
    on_one_node = [entry for entry in entries if entry.generation == "a5" and entry.area != "cluster"]
    standard = {entry.id for entry in on_one_node if entry.level != "full"}
    unseen = [defect for defect in defects if not any(map(defect.shows_in, standard))]
    return [each.id for each in on_one_node if each.id in standard or any(d.shows_in(each.id) for d in unseen)]


def selection_for(pair: Pair, checks: Sequence[str]) -> list[str]:
    """The checks that load no transformers model run once for each verl."""
    return [check for check in checks if pair[1] == TRANSFORMERS[-1] or check.startswith(_LOAD_A_MODEL)]


def _run_pair(pair: Pair, checks: Sequence[str], reuse: bool) -> Run:
    folder = _TOOLS / "matrix" / "-".join(pair)
    if not (reuse and (folder / RECORD_NAME).exists() and load_run(folder).complete):
        return _pytest(pair, folder, *selection_for(pair, checks))
    run = load_run(folder)
    if disagreeing := [check.id for check in run.checks if list(_objections(check))]:
        again = {check.id: check for check in _pytest(pair, folder / "again", *disagreeing).checks}
        run.checks = [again.get(check.id, check) for check in run.checks]
        save_run(run, folder)
    return run


def _pytest(pair: Pair, folder: Path, *selection: str) -> Run:
    done = run_checks(["--level=full", *selection], _wheels(pair), folder=folder)
    if not done.run:
        sys.exit(f"The checks did not start with verl {pair[0]} and transformers {pair[1]}:\n{done.output}")
    print(f"verl {pair[0]}, transformers {pair[1]}: {done.output.strip().splitlines()[-1].strip('= ')}", flush=True)
    return done.run


def _wheels(pair: Pair) -> list[Path]:
    return [unpacked_wheel(name, version, _TOOLS) for name, version in zip(("verl", "transformers"), pair, strict=True)]


def disagreements(run: Run) -> Iterator[str]:
    """Unlike any other run, the matrix also refuses a pass where a defect predicts a failure."""
    if not run.complete:
        yield f"the run is incomplete: {'; '.join(run.errors)}"
    for check in run.checks:
        yield from _objections(check)


def _objections(check: Check) -> Iterator[str]:
    if check.outcome is Outcome.NOT_RUN and SEE_THE_FIRST in check.message:  # that one needs the explanation
        return
    if check.outcome in FAILURES | {Outcome.NOT_RUN} and not check.defect:
        yield f"{check.id} ends as {check.outcome}, and no defect explains it: {check.message[:300]}"
    for defect in check.no_longer_reproduces:
        yield f"{check.id} passes, and {defect} says that it fails"


if __name__ == "__main__":
    raise SystemExit(main())

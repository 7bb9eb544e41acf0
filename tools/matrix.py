"""`python -m tools.matrix`: check the list of known defects against older releases, and write the table.

It fails if the known defects disagree with what ran. After correcting an entry, `make matrix ARGS=--reuse` repeats only
what disagreed.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.defects.loading import reproducer_of
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.paths import root
from ascend_hil.record.model import FAILURES, Check, Outcome, Run
from ascend_hil.record.store import RECORD_NAME, load_run, save_run
from tools.install.wheels import unpacked_wheel
from tools.must_pass import collected

VERL = ("0.7.1", "0.8.0", "0.9.0", "0.9.1")
TRANSFORMERS = ("5.3.0", "5.4.0", "5.10.4")
PAGE = root() / "docs" / "releases.md"
_TOOLS = root() / ".tools"
_START, _END = "<!-- matrix -->\n", "<!-- end of matrix -->\n"
_LOAD_A_MODEL = ("suites/stack/", "suites/fsdp/", "suites/megatron/", "suites/transfer/test_loop.py")

Pair = tuple[str, str]


def checks_to_run(entries: Sequence[RequiredCheck], defects: Sequence[KnownDefect]) -> list[str]:
    """Level standard on A5, and above it the checks of any defect that standard cannot show."""
    on_one_node = [entry for entry in entries if entry.generation == "a5" and entry.area != "cluster"]
    standard = {entry.id for entry in on_one_node if entry.level != "full"}
    unseen = [defect for defect in defects if not any(map(defect.shows_in, standard))]
    return [each.id for each in on_one_node if each.id in standard or any(d.shows_in(each.id) for d in unseen)]


def selection_for(pair: Pair, checks: Sequence[str]) -> list[str]:
    """The checks that load no transformers model run once for each verl."""
    return [check for check in checks if pair[1] == TRANSFORMERS[-1] or check.startswith(_LOAD_A_MODEL)]


def run_pair(pair: Pair, checks: Sequence[str], reuse: bool) -> Run:
    folder = _TOOLS / "matrix" / "-".join(pair)
    if not (reuse and (folder / RECORD_NAME).exists() and load_run(folder).complete):
        return _pytest(pair, folder, *selection_for(pair, checks))
    run = load_run(folder)
    if in_question := [check.id for check in run.checks if list(_objections(check))]:
        again = {check.id: check for check in _pytest(pair, folder / "again", *in_question).checks}
        run.checks = [again.get(check.id, check) for check in run.checks]
        save_run(run, folder)
    return run


def _pytest(pair: Pair, folder: Path, *selection: str) -> Run:
    shutil.rmtree(folder, ignore_errors=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, _wheels(pair)))}
    command = [sys.executable, "-m", "pytest", "--node=sim", "--level=full", f"--run-dir={folder}"]
    command += ["-p", "no:cacheprovider", *selection]
    done = subprocess.run(command, cwd=root(), env=environment, capture_output=True, text=True)
    last_line = (done.stdout.strip() or done.stderr.strip()).splitlines()[-1].strip("= ")
    print(f"verl {pair[0]}, transformers {pair[1]}: {last_line}", flush=True)
    return load_run(folder)


def _wheels(pair: Pair) -> list[Path]:
    return [unpacked_wheel(name, version, _TOOLS) for name, version in zip(("verl", "transformers"), pair, strict=True)]


def disagreements(run: Run) -> Iterator[str]:
    """Unlike any other run, the matrix also refuses a pass where a defect predicts a failure."""
    if not run.complete:
        yield f"the run is incomplete: {'; '.join(run.errors)}"
    for check in run.checks:
        yield from _objections(check)


def _objections(check: Check) -> Iterator[str]:
    if check.outcome in FAILURES | {Outcome.NOT_RUN} and not check.defect:
        yield f"{check.id} ends as {check.outcome}, and no defect explains it: {check.message[:300]}"
    for defect in check.no_longer_reproduces:
        yield f"{check.id} passes, and {defect} says that it fails"


def cell(defect: KnownDefect, run: Run) -> str:
    checks = [check for check in run.checks if defect.shows_in(check.id)]
    if any(check.defect == defect.id for check in checks):
        return "yes"
    return "no" if any(check.outcome is Outcome.PASSED for check in checks) else "unknown"


def table(defects: Sequence[KnownDefect], runs: Mapping[Pair, Run]) -> str:
    lines = [
        f"| Defect | Effect | {' | '.join(f'verl {verl}' for verl in VERL)} | Fixed in |",
        "|---" * (3 + len(VERL)) + "|",
    ]
    for defect in sorted(defects, key=lambda each: each.checks[0].partition("/")[0]):
        cells = [_by_transformers({t: cell(defect, runs[verl, t]) for t in TRANSFORMERS}) for verl in VERL]
        name = f"[`{defect.id}`]({defect.link})" if defect.link else f"`{defect.id}`"
        title = defect.title.replace("|", "\\|").replace("*", "\\*")
        lines.append(f"| {name}: {title} | {defect.severity} | {' | '.join(cells)} | {_remedy(defect)} |")
    return "\n".join(lines) + "\n"


def _remedy(defect: KnownDefect) -> str:
    script = reproducer_of(defect, root() / "suites")
    return (defect.fixed_in or "open") + (f" ([script](../{script.relative_to(root())}))" if script else "")


def _by_transformers(cells: Mapping[str, str]) -> str:
    showing = [version for version, answer in cells.items() if answer == "yes"]
    if "no" not in cells.values():
        return "**yes**" if showing else "-"
    return f"**with {', '.join(showing)}**" if showing else "no"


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
        runs = dict(zip(pairs, pool.map(lambda pair: run_pair(pair, checks, args.reuse), pairs), strict=True))
    problems = [f"verl {v}, transformers {t}: {each}" for (v, t), run in runs.items() for each in disagreements(run)]
    if problems:
        print("\n".join([*problems, f"The known defects disagree with what ran, {len(problems)} times."]))
        return 1
    before, _, rest = PAGE.read_text().partition(_START)
    PAGE.write_text(before + _START + table(defects, runs) + _END + rest.partition(_END)[2])
    print(f"The known defects agree with what ran. The table is in {PAGE.relative_to(root())}.")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())

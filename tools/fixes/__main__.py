"""`python -m tools.fixes [ID ...] [-- PYTEST ARGUMENTS]`: apply fixes to a copy of verl, and check it on simulated A5.

Without an id it applies all fixes together, and runs level `standard` and the defects' own checks. With ids it runs
only their own checks. It fails if a check fails, or if a fixed defect still shows in a check or in its reproducer.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.record.model import LEVELS, Run
from ascend_hil.record.store import load_run
from ascend_hil.subjects.provenance import describe_subjects
from tools.fixes.copies import copy_with_fixes
from tools.fixes.judging import complaints, needs_a_fix
from tools.fixes.selecting import arguments_for
from tools.reproducers.running import Showing, reproduce

RUN_FOLDER = root() / "build" / "fixes"  # not under reports/, where it could pass for a run of the installed verl


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fixes", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="defects (default: all that have a fix)")
    parser.add_argument("--level", choices=LEVELS, help="also run this level (default: standard, or none with an ID)")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, more = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    try:
        found = _try(_chosen(args.ids), args.level or (None if args.ids else "standard"), more)
    except HilError as error:
        print(error, file=sys.stderr)
        return 2
    print("\n".join(found) or "Every fix holds, on the simulated device.")
    return 1 if found else 0


def _chosen(ids: Sequence[str]) -> list[KnownDefect]:
    defects, subjects = load_defects(root() / "suites"), describe_subjects([])
    if unknown := sorted(set(ids) - {defect.id for defect in defects if defect.fix}):
        raise HilError(f"no defect with a fix has the id {unknown[0]}", "Take one from `ascend-hil defects`.")
    named = [each for each in defects if (each.id in ids if ids else each.fix or needs_a_fix(each))]
    if absent := [each.id for each in named if each.present_where_installed(subjects) is False]:
        print(f"Left out, as this stack does not have them: {', '.join(absent)}", flush=True)
    if len(absent) == len(named):
        raise HilError("this stack has none of these defects", "Choose another with STACK=.")
    return [each for each in named if each.id not in absent]


def _try(defects: Sequence[KnownDefect], level: str | None, more: Sequence[str]) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="ascend-hil-fixes-") as copy:
        copy_with_fixes(defects, Path(copy))
        path = os.pathsep.join(filter(None, [copy, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path}
        run = _pytest([*arguments_for(defects, level), *more], environment)
        scripts = list(reproduce([each for each in defects if each.fix], environment, root() / "suites"))
    outcomes = ", ".join(f"{count} {name}" for name, count in Counter(each.outcome for each in run.checks).items())
    answers = "; ".join(f"{name}: {count}" for name, count in Counter(each.answer for each in scripts).items())
    print(f"Fixes applied: {sum(bool(each.fix) for each in defects)}. Checks: {outcomes}. Reproducers: {answers}.")
    loud = [f"the reproducer of {each}" for each in scripts if each.answer in (Showing.SHOWS, Showing.CRASHES)]
    return [*run.errors, *complaints(run.checks, defects), *loud]


def _pytest(arguments: Sequence[str], environment: dict[str, str]) -> Run:
    shutil.rmtree(RUN_FOLDER, ignore_errors=True)
    command = [sys.executable, "-m", "pytest", "--node=sim", "-m", "a5", f"--run-dir={RUN_FOLDER}", *arguments]
    status = subprocess.run([*command, "-p", "no:cacheprovider"], cwd=root(), env=environment).returncode
    if status > 1:
        raise HilError(f"pytest ended with status {status}, and did not judge the fixes", "Read its output above.")
    return load_run(RUN_FOLDER)


if __name__ == "__main__":
    raise SystemExit(main())

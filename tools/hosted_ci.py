"""What the GitHub Action does: run, compare failures with the base commit, render, and let the gate decide."""

import argparse
import os
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import temporary_folder
from ascend_hil.record.model import FAILURES, Outcome
from ascend_hil.record.store import RECORD_NAME, load_run
from ascend_hil.stacks.catalogue import DEFAULT


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.hosted_ci", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for records, JUnit and pages")
    parser.add_argument("--stack", default=DEFAULT)
    parser.add_argument("--verl", default="", help="a verl checkout, in place of the stack's release")
    parser.add_argument("--base", default="", help="a commit of that checkout, whose own failures are excused")
    parser.add_argument("--policy", default="ci")
    parser.add_argument("pytest_arguments", nargs="*", metavar="-- PYTEST_ARGUMENT")
    args = parser.parse_args(arguments)
    run = args.out / "run"
    subject = f"--verl={args.verl}" if args.verl else f"--stack={args.stack}"
    status = _suites(run, subject, f"--junitxml={args.out / 'junit.xml'}", *args.pytest_arguments)
    if not (run / RECORD_NAME).exists():
        return status
    gate = ["gate", str(run), f"--policy={args.policy}"]
    if args.verl and args.base and (in_question := _not_passing(run)):
        _run_base(Path(args.verl), args.base, in_question, args.out / "base")
        gate.append(f"--base={args.out / 'base'}")
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        gate.append(f"--summary={summary}")
    rendering = _ascend_hil("report", "--install-allure", str(run))
    return _ascend_hil(*gate) or rendering


def _not_passing(run: Path) -> list[str]:
    """A known defect is among them, because the change may be what brought it in."""
    in_question = FAILURES | {Outcome.KNOWN_DEFECT, Outcome.NOT_APPLICABLE, Outcome.NOT_COVERED}
    return list(dict.fromkeys(check.id for check in load_run(run).checks if check.outcome in in_question))


def _run_base(checkout: Path, commit: str, checks: list[str], folder: Path) -> None:
    """Only the checks in question, which is far less than a second whole run."""
    git = ["git", "-C", str(checkout)]
    if subprocess.run([*git, "cat-file", "-e", "--end-of-options", commit], capture_output=True).returncode:
        subprocess.run([*git, "fetch", "--quiet", "--depth=1", "--end-of-options", "origin", commit], check=False)
    with temporary_folder("ascend-hil-base-") as scratch:
        archive = Path(scratch, "base.tar")
        if subprocess.call([*git, "archive", f"--output={archive}", "--end-of-options", commit, "verl"]):
            raise HilError(f"{checkout} has no commit {commit} with a verl/ folder", "Fetch the base commit first.")
        with tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
        _suites(folder, f"--verl={scratch}", *checks)


def _suites(folder: Path, *arguments: str) -> int:
    return _ascend_hil("run", "--node=sim", f"--run-dir={folder}", *arguments)


def _ascend_hil(*arguments: str) -> int:
    return subprocess.call([sys.executable, "-P", "-m", "ascend_hil", *arguments])


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except HilError as error:
        raise SystemExit(str(error)) from None

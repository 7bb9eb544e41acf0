"""What the GitHub Action does: review a change against its base, or else run everything and let the gate decide."""

import argparse
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.cli.review import JUNIT_NAME, areas_in
from ascend_hil.errors import HilError
from ascend_hil.record.store import RECORD_NAME
from ascend_hil.review.checkout import Checkout
from ascend_hil.subjects.git import git
from ascend_hil.subjects.stacks import DEFAULT
from tools.runs import ASCEND_HIL


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.hosted_ci", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the record, JUnit and pages")
    parser.add_argument("--stack", default=DEFAULT)
    parser.add_argument("--verl", default="", help="a verl checkout, in place of the stack's release")
    parser.add_argument("--base", default="", help="a commit of that checkout, to review it against")
    parser.add_argument("--level", default="", help="default: any for a review, else standard")
    parser.add_argument("--areas", default="")
    parser.add_argument("--policy", default="ci", help="for a run without a base")
    parser.add_argument("pytest_arguments", nargs="*", metavar="-- PYTEST_ARGUMENT", help="for a run without a base")
    args = parser.parse_args(arguments)
    summary = [f"--summary={path}"] if (path := os.environ.get("GITHUB_STEP_SUMMARY")) else []
    return _review(args, summary) if args.verl and args.base else _run_and_gate(args, summary)


def _review(args: argparse.Namespace, summary: list[str]) -> int:
    base = _true_base(Checkout("verl", Path(args.verl)), args.base)
    if git(Path(args.verl), "cat-file", "-e", "--end-of-options", base).returncode:  # the checkout is shallow
        git(Path(args.verl), "fetch", "--quiet", "--depth=1", "--end-of-options", "origin", base)
    run = args.out / "run"
    options = [f"--verl={args.verl}", f"--run-dir={run}", f"--areas={args.areas}", *summary]
    if args.level:
        options.append(f"--level={args.level}")
    status = _ascend_hil("review", *options, "--", base)
    if (run / JUNIT_NAME).exists():
        (run / JUNIT_NAME).replace(args.out / JUNIT_NAME)
    return status


def _true_base(checkout: Checkout, base: str) -> str:
    """A pull request's `base.sha` can be older or newer than the commit that the checkout builds on.

    Other people's commits would then count as part of the change. Any other base is the user's own choice.
    """
    event = os.environ.get("GITHUB_EVENT_PATH")
    request = json.loads(Path(event).read_bytes()).get("pull_request") if event else None
    if request is None or request["base"]["sha"] != base:
        return base
    head = request["head"]["sha"]
    if checkout.commit("HEAD") == head:
        is_shallow = checkout.text("rev-parse", "--is-shallow-repository").strip() == "true"
        options = ["--quiet", "--unshallow"] if is_shallow else ["--quiet"]
        git(checkout.folder, "fetch", *options, "origin", base, head)
        found = git(checkout.folder, "merge-base", base, head)
        if found.returncode:
            raise HilError("cannot find where the pull request left its base", "Check out with `fetch-depth: 0`.")
        return found.stdout.decode().strip()
    # GitHub's merge commit. In a shallow checkout, only the raw object still names its parents.
    header = checkout.text("cat-file", "commit", "HEAD").partition("\n\n")[0]
    parents = [line.removeprefix("parent ") for line in header.splitlines() if line.startswith("parent ")]
    return parents[0] if parents[1:] == [head] else base


def _run_and_gate(args: argparse.Namespace, summary: list[str]) -> int:
    if areas_in(args.areas) or args.level == "quick":
        raise HilError("a run without a base is judged by a policy, which needs all checks", "Give `verl` and `base`.")
    run = args.out / "run"
    subject = f"--verl={args.verl}" if args.verl else f"--stack={args.stack}"
    level = args.level or "standard"
    options = ["--node=sim", f"--run-dir={run}", f"--level={level}", f"--junitxml={args.out / JUNIT_NAME}"]
    status = _ascend_hil("run", subject, *options, *args.pytest_arguments)
    if not (run / RECORD_NAME).exists():
        return status
    rendering = _ascend_hil("report", "--install-allure", f"--policy={args.policy}", str(run))
    return _ascend_hil("gate", str(run), f"--policy={args.policy}", *summary) or rendering


def _ascend_hil(*arguments: str) -> int:
    return subprocess.call([*ASCEND_HIL, *arguments])


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except HilError as error:
        raise SystemExit(str(error)) from None

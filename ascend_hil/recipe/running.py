"""Runs suites/recipe/checks.py for a job, as an ordinary pytest run whose own output is not shown."""

import contextlib
import io
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from ascend_hil.errors import HilError
from ascend_hil.plugin.state import PLANNED, SESSION
from ascend_hil.recipe.answer import Answer, Verdict
from ascend_hil.recipe.encounters import Catalogue
from ascend_hil.recipe.job import Job
from ascend_hil.record.model import JUDGED, Fault, Outcome, Run
from ascend_hil.record.store import load_run
from ascend_hil.text import one_line

CHECKS = "suites/recipe/checks.py"


@dataclass(eq=False)
class Inquiry:
    """The plugin by which the checks get the job. They add what they find to the answer."""

    job: Job
    catalogue: Catalogue
    answer: Answer
    command: Sequence[str]  # that asks the same again
    folder: Path | None = None
    refusal: BaseException | None = None  # why the checks could not be made from the job

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        session.config.stash[INQUIRY] = self
        self.folder = session.config.stash[SESSION].folder

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            item.stash[PLANNED].reproduce = shlex.join(self.command)

    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[object]) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo:
            self.refusal = call.excinfo.value

    def say(self, text: str) -> None:
        """Progress, for a person who waits. pytest has taken the usual streams."""
        if _TERMINAL is not None:
            os.write(_TERMINAL, f"... {text}\n".encode())


INQUIRY = pytest.StashKey[Inquiry]()
_TERMINAL = os.dup(2) if os.isatty(2) else None


def run_checks(inquiry: Inquiry, arguments: Sequence[str]) -> None:
    """`arguments` are pytest's."""
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = pytest.main([*arguments, CHECKS, "-p", "no:faulthandler"], plugins=[inquiry])
    if isinstance(inquiry.refusal, HilError):
        raise inquiry.refusal
    if inquiry.refusal:
        raise HilError(f"the job cannot be made small: {one_line(repr(inquiry.refusal))}", "Check the values' types.")
    if status == pytest.ExitCode.USAGE_ERROR or inquiry.folder is None:
        cause, _, remedy = one_line(errors.getvalue().removeprefix("ERROR: "), 600).rpartition(". ")
        raise HilError(cause or "the run could not start", remedy)
    run = load_run(inquiry.folder)
    if any(error.startswith("interrupted") for error in run.errors):
        raise KeyboardInterrupt
    sys.stderr.write(errors.getvalue())
    conclude(inquiry.answer, run)
    inquiry.answer.report = str(inquiry.folder / "index.html")


def conclude(answer: Answer, run: Run) -> None:
    """The record decides: a job is right only if its training was judged, and nothing failed."""
    if run.nodes:
        node = run.nodes[0]
        answer.hardware = not node.simulated
        answer.node = f"{'SIMULATED' if node.simulated else 'hardware'} {node.generation.upper()}"
    failed = [check for check in run.checks if check.outcome in JUDGED and check.outcome is not Outcome.PASSED]
    stopped = [check for check in failed if check.fault is not Fault.SUBJECT]
    unjudged = [check for check in run.checks if check.outcome not in JUDGED and not check.needs.optional]
    answer.why += [one_line(text) for text in (*run.errors, *(check.message for check in (*stopped, *unjudged)))]
    answer.why[:] = dict.fromkeys(answer.why)
    if len(failed) > len(stopped):
        answer.verdict = Verdict.WRONG
    elif answer.verdict is Verdict.RIGHT and (stopped or unjudged or not run.complete):
        answer.verdict = Verdict.CANNOT_CHECK

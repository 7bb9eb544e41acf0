"""Runs a job's plan as an ordinary pytest run of the `recipe` area. pytest's own output is not shown."""

import contextlib
import io
import os
import shlex
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from ascend_hil.errors import HilError
from ascend_hil.models.checkpoint import MOST_RANKS
from ascend_hil.plugin.options import AUTOLOAD_VARIABLE
from ascend_hil.plugin.recording import Recorder
from ascend_hil.plugin.state import PLANNED, SESSION
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.recipe.reading import JobRequest, ReadJob, read
from ascend_hil.record.job import ADVICE_CHECK, CHECKS_FILE
from ascend_hil.text import one_line

READ_JOB = pytest.StashKey[ReadJob]()
_TERMINAL = os.dup(2) if os.isatty(2) else None


def run_checks(request: JobRequest, arguments: Sequence[str], command: Sequence[str]) -> Path:
    """The run's folder. `arguments` are pytest's, and `command` asks the same again."""
    os.environ[AUTOLOAD_VARIABLE] = "1"
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):  # they are meant for some other pytest
        os.environ.pop(name, None)
    plugin = _PlannedRun(request, command)
    with contextlib.redirect_stdout(io.StringIO()):
        pytest.main([*arguments, CHECKS_FILE, "-p", "no:faulthandler"], plugins=[plugin])
    if plugin.stop:
        raise plugin.stop
    if plugin.folder is None:
        raise HilError("the run could not start", "Run `ascend-hil doctor`.")
    return plugin.folder


def say(text: str) -> None:
    """Progress, for a person who waits. pytest has taken the usual streams."""
    if _TERMINAL is not None:
        with contextlib.suppress(BrokenPipeError):  # as with `2>&1 | head`
            os.write(_TERMINAL, f"... {text}\n".encode())


class _PlannedRun:
    """Plans for the node that pytest has found, and puts the question into the record before anything runs."""

    def __init__(self, request: JobRequest, command: Sequence[str]) -> None:
        self.folder: Path | None = None  # once the record is there
        self.stop: BaseException | None = None
        self._request = request
        self._command = command

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        try:
            return (yield)
        except pytest.UsageError as error:
            self._refuse(error)
            return pytest.ExitCode.USAGE_ERROR

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        lab = session.config.stash[SESSION].lab
        try:
            devices = min(len(lab.pool(lab.generations[-1]).devices), MOST_RANKS)
            request = self._request.on(lab.generations[-1])
            found = read(request, devices, simulated=lab.is_simulated)
        except (HilError, RankFailure) as error:
            self._refuse(error)
            raise pytest.UsageError from None
        session.config.stash[READ_JOB] = found
        [recorder] = (each for each in session.config.pluginmanager.get_plugins() if isinstance(each, Recorder))
        recorder.run.question, recorder.run.job = found.question, found.reading

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        found = config.stash[READ_JOB]
        assert found.plan
        required = (check_id for each in found.question.requirements for check_id in each.judged_by)
        planned = {*required, found.plan.check_id(ADVICE_CHECK)}
        items[:] = [item for item in items if item.nodeid in planned]

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None]:
        for item in session.items:
            item.stash[PLANNED].reproduce = shlex.join(self._command)
        yield
        self.folder = session.config.stash[SESSION].folder

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if not isinstance(excinfo.value, pytest.Session.Interrupted):  # which pytest raises for an error of its own
            self.stop = KeyboardInterrupt()

    def _refuse(self, error: BaseException) -> None:
        cause = error.__context__ if isinstance(error, pytest.UsageError) else error
        if not isinstance(cause, HilError):
            cause = HilError(one_line(str(error)), "Run `ascend-hil doctor`.")
        self.stop = self.stop or cause

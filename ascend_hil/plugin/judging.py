"""Turns what happened in a check into its entry in the record. Under xdist this runs in the workers."""

import contextlib
import dataclasses
import functools
import shutil
import signal
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from ascend_hil.defects import predicted
from ascend_hil.errors import Cause, Excuse, Excused, HilError, NotRun, Unmet
from ascend_hil.evidence import Evidence, LimitsExceeded
from ascend_hil.files import MIB
from ascend_hil.paths import root
from ascend_hil.plugin import allure
from ascend_hil.plugin.outcomes import SharedFailures, attribute, message_of, outcome_of, raise_of
from ascend_hil.plugin.state import EVIDENCE, PLANNED, RELIANCE, Session
from ascend_hil.ranks.failures import Raced, RankCrashed, RankFailure
from ascend_hil.record.model import FAILURES, Check, Fault, Outcome
from ascend_hil.text import one_line
from ascend_hil.validation import to_json

_RESULT = pytest.StashKey[Check]()
_SHARED = pytest.StashKey[str | None]()
_LONGEST_MESSAGE = 4000
_LONGEST_TRACEBACK = 20_000

_SHARED_MEMORY = Path("/dev/shm")
_FULL = MIB
_LARGEST_SEGMENT = 2048 * MIB  # verl's default bucket


@dataclass
class Call:
    returned: bool = False
    raised: BaseException | None = None


_CALL = pytest.StashKey[Call]()


class Judge:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._reported_nodes: set[str] = set()
        self._shared_failures = SharedFailures()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function) and item.nodeid.startswith("suites/"):
            item.stash[_CALL] = _watch(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if PLANNED not in item.stash:
            return
        check = item.stash[PLANNED]
        item.stash[_RESULT] = dataclasses.replace(check, started=time.time())
        item.stash[EVIDENCE] = Evidence(self._session.folder, item.nodeid, self._session.lab.has_simulated_device)
        site = self._session.lab.site(check.generation)
        simulated = self._session.lab.simulates or any(node.simulated for node in self._session.lab.found_nodes)
        item.stash[_RESULT].hardware = check.needs.devices > 0 and not simulated
        if check.needs.hardware and simulated:
            raise Unmet("only hardware can show this", "Run it on a lab node.", Excuse(Cause.NO_HARDWARE))
        if check.needs.cluster and not self._session.lab.settings.ray:
            raise Unmet(
                "needs a Ray cluster of two or more nodes", "Give its address with --ray.", Excuse(Cause.NO_CLUSTER)
            )
        if not check.needs.cluster:
            site.pool.require(check.needs.devices)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        result = yield
        if EVIDENCE in pyfuncitem.stash and (failure := _failure_in(pyfuncitem.stash[EVIDENCE])):
            raise failure
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _RESULT not in item.stash:
            return report
        check, evidence = item.stash[_RESULT], item.stash[EVIDENCE]
        check.duration += report.duration
        if check.outcome not in FAILURES and (error := self._error(item, call)):
            self._judge(check, evidence, error, report, item.config.option.runxfail)
            if shared := isinstance(error, HilError | RankFailure) and error.shared:
                self._count_once(item, shared, report)
        elif call.when == "call" and item.stash[_CALL].returned:
            check.outcome = Outcome.PASSED
        if call.when == "teardown":
            with contextlib.suppress(HilError):  # a full disk, which the record's own writer reports
                allure.keep_captured_output(item.config, report, evidence)
            if item.stash[RELIANCE].has_ranks and (removed := self._session.lab.removed_variables):
                evidence.measure.observe("variables removed from ranks", ", ".join(removed))
            self._conclude(item, report)
        return report

    def _error(self, item: pytest.Item, call: pytest.CallInfo[None]) -> BaseException | None:
        """What keeps this phase from counting towards a pass, whether or not pytest saw it."""
        error = call.excinfo.value if call.excinfo else None
        if call.when == "call":
            error = item.stash[_CALL].raised or error or _failure_in(item.stash[EVIDENCE])
        if error is None and call.when == "teardown" and _has_no_result(item.stash[_RESULT]):
            return NotRun(
                "the check was never called", "Leave out --setup-plan, --setup-only and plugins that skip the call."
            )
        if error and item.stash[RELIANCE].has_ranks and outcome_of(error)[1] is Fault.SUBJECT:
            return _full_disk(self._session.lab.helpers.scratch, error) or error
        return error

    def _count_once(self, item: pytest.Item, shared: str, report: pytest.TestReport) -> None:
        item.stash[_SHARED] = shared
        check = item.stash[_RESULT] = self._shared_failures.counted_once(item.stash[_RESULT], shared)
        if check.outcome is Outcome.NOT_RUN:
            _report_as_skipped(check, report)

    def _judge(
        self, check: Check, evidence: Evidence, error: BaseException, report: pytest.TestReport, runxfail: bool
    ) -> None:
        if outcome_of(error)[0] not in FAILURES:  # a later skip must not bury a breach
            error = _failure_in(evidence) or error
        check.outcome, check.fault = outcome_of(error)
        vars(report).pop("wasxfail", None)  # from an xfail marker, with which pytest would not count the failure
        summary = evidence.measure.summary()
        symptoms = summary if isinstance(error, LimitsExceeded) else [message_of(error), *summary]
        races = [race.summary for race in evidence.races if race.summary not in symptoms]
        check.message = "\n".join([*symptoms, *dict.fromkeys(races)])[:_LONGEST_MESSAGE]
        if check.outcome not in FAILURES:
            if check.outcome is not Outcome.NOT_RUN:
                check.excuse = error.excuse if isinstance(error, Excused) else Excuse()
            _report_as_skipped(check, report)
            return
        check.raised, check.excuse = raise_of(error), None
        is_explained = isinstance(error, HilError | RankFailure | LimitsExceeded)
        check.traceback = (getattr(error, "details", "") if is_explained else report.longreprtext)[:_LONGEST_TRACEBACK]
        defect = attribute(self._session, check, evidence, error, runxfail=runxfail)
        report.outcome = "failed"
        if is_explained or defect or not report.longrepr:
            details = "" if isinstance(error, HilError) else check.traceback
            report.longrepr = "\n\n".join(filter(None, [check.message, details, f"Run it again: {check.reproduce}"]))
        if defect and check.outcome is Outcome.KNOWN_DEFECT:
            report.outcome, report.wasxfail = "skipped", f"{defect.id}: {defect.title}"

    def _conclude(self, item: pytest.Item, report: pytest.TestReport) -> None:
        check, evidence = item.stash[_RESULT], item.stash[EVIDENCE]
        check.measurements = tuple(evidence.measure.measurements)
        check.observations, check.divergence = evidence.measure.observations, evidence.measure.divergence
        check.logs, check.device_uses = tuple(evidence.logs), tuple(evidence.device_uses)
        check.steps, check.attachments = tuple(evidence.steps), tuple(evidence.attachments)
        check.launches = tuple(dict.fromkeys(evidence.launches))
        check.devices, check.differences = tuple(evidence.devices), tuple(dict.fromkeys(evidence.measure.differences))
        if check.outcome is Outcome.PASSED and not check.differences:  # one of those may be the defect
            check.no_longer_reproduces = predicted(self._session.defects, check.id, self._session.subjects)
        # Plain data on the report is what xdist carries to its controller.
        result = {
            "check": to_json(check),
            "reliance": to_json(item.stash[RELIANCE]),
            "shared": item.stash.get(_SHARED, None),
        }
        if check.generation not in self._reported_nodes and (node := self._session.lab.known_node(check.generation)):
            self._reported_nodes.add(check.generation)
            result["node"] = to_json(node)
        report.ascend_hil = result  # type: ignore[attr-defined]


def _failure_in(evidence: Evidence) -> Exception | None:
    """What fails a check whose body has raised nothing."""
    if breaches := evidence.measure.breaches():
        return LimitsExceeded(breaches)
    return Raced(evidence.races) if evidence.races else None


def _has_no_result(check: Check) -> bool:
    return check.outcome is Outcome.NOT_RUN and not check.message


def _report_as_skipped(check: Check, report: pytest.TestReport) -> None:
    report.outcome = "skipped"
    report.longrepr = (str(root() / check.id.partition("::")[0]), (report.location[1] or 0) + 1, check.message)


def _watch(item: pytest.Function) -> Call:
    """Wraps a check's function, because pytest also reports a pass if an option or a plugin never called it."""
    call, function = Call(), item.obj

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            _require_none(function(*args, **kwargs))
        except BaseException as error:
            call.raised = error
            raise
        call.returned = True

    item.obj = watched
    return call


def _require_none(result: object) -> None:
    """A coroutine has not run, and a returned comparison was not asserted."""
    if result is not None:
        raise TypeError(f"the check returned a {type(result).__name__}; a check asserts, and returns nothing")


def _full_disk(scratch: Path, failure: BaseException) -> HilError | None:
    """Programs report a full disk in many ways, so the disks themselves are asked."""
    # A write to shared memory that has no room ends in SIGBUS, and the segment has been removed since.
    overflowed = isinstance(failure, RankCrashed) and failure.signal == signal.SIGBUS
    segment = _LARGEST_SEGMENT if overflowed else _FULL
    for folder, needed, remedy in (
        (_SHARED_MEMORY, segment, "Clear it, or give the container a larger --shm-size."),
        (scratch, _FULL, "Free some space, or point TMPDIR at another disk."),
    ):
        if folder.is_dir() and (disk := shutil.disk_usage(folder)).total and disk.free < needed:
            lack = f"{folder} has only {disk.free / MIB:.1f} MiB free"
            return HilError(f"{lack}, so this says nothing of the subject: {one_line(message_of(failure))}", remedy)
    return None

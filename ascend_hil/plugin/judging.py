"""Turns what happened in a check into its entry in the record. Under xdist this runs in the workers."""

import dataclasses
import time
from collections.abc import Generator

import pytest

from ascend_hil.errors import Cause, Excuse, Excused, HilError, NotApplicable, NotCovered, NotRun, Unmet
from ascend_hil.evidence import Evidence, LimitsExceeded
from ascend_hil.paths import root
from ascend_hil.plugin import allure, attribution
from ascend_hil.plugin.blame import Reliance
from ascend_hil.plugin.state import EVIDENCE, PLANNED, RELIANCE, Session
from ascend_hil.ranks.failures import RankCrashed, RankError, RankFailure, RankTimedOut
from ascend_hil.record.model import FAILURES, Check, Fault, Outcome
from ascend_hil.validation import to_json

_RESULT = pytest.StashKey[Check]()
_OUTCOMES: tuple[tuple[type[BaseException], Outcome, Fault | None], ...] = (
    (NotCovered, Outcome.NOT_COVERED, None),
    (NotApplicable, Outcome.NOT_APPLICABLE, None),
    (Unmet, Outcome.SKIPPED, None),
    (pytest.skip.Exception, Outcome.SKIPPED, None),
    (NotRun, Outcome.NOT_RUN, Fault.ENVIRONMENT),
    (HilError, Outcome.ERROR, Fault.ENVIRONMENT),
    (RankCrashed, Outcome.CRASHED, Fault.SUBJECT),
    (RankTimedOut, Outcome.TIMED_OUT, Fault.SUBJECT),
    (RankError, Outcome.FAILED, Fault.SUBJECT),
    (AssertionError, Outcome.FAILED, Fault.SUBJECT),
    (pytest.fail.Exception, Outcome.FAILED, Fault.SUBJECT),
    (BaseException, Outcome.ERROR, Fault.HARNESS),
)
_LONGEST_MESSAGE = 4000
_LONGEST_TRACEBACK = 20_000


class Judge:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._reported_nodes: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if PLANNED not in item.stash:
            return
        check = item.stash[PLANNED]
        item.stash[_RESULT] = dataclasses.replace(check, outcome=Outcome.PASSED, started=time.time())
        item.stash[EVIDENCE] = Evidence(self._session.folder, item.nodeid)
        site = self._session.lab.site(check.generation)
        simulated = self._session.lab.simulates or any(node.simulated for node in self._session.lab.found_nodes)
        item.stash[_RESULT].hardware = not (simulated or check.needs.mocked)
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
        if EVIDENCE in pyfuncitem.stash and (breaches := pyfuncitem.stash[EVIDENCE].measure.breaches()):
            raise LimitsExceeded(breaches)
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
        if call.excinfo and check.outcome not in FAILURES:
            self._judge(check, evidence, call.excinfo.value, report)
        if call.when == "teardown":
            allure.keep_captured_output(item.config, report, evidence)
            if item.stash[RELIANCE].has_ranks and (removed := self._session.lab.removed_variables):
                evidence.measure.observe("variables removed from ranks", ", ".join(removed))
            self._conclude(check, evidence, item.stash[RELIANCE], report)
        return report

    def _judge(self, check: Check, evidence: Evidence, error: BaseException, report: pytest.TestReport) -> None:
        breaches = evidence.measure.breaches()
        check.outcome, check.fault = next(
            (outcome, fault) for kind, outcome, fault in _OUTCOMES if isinstance(error, kind)
        )
        if breaches and check.outcome not in FAILURES:  # a later skip must not bury a breach
            error, check.outcome, check.fault = LimitsExceeded(breaches), Outcome.FAILED, Fault.SUBJECT
        symptoms = breaches if isinstance(error, LimitsExceeded) else [_message(error), *breaches]
        check.message = "\n".join(symptoms)[:_LONGEST_MESSAGE]
        if check.outcome not in FAILURES:
            if check.outcome is not Outcome.NOT_RUN:
                check.excuse = error.excuse if isinstance(error, Excused) else Excuse()
            report.outcome = "skipped"
            report.longrepr = (str(root() / check.id.partition("::")[0]), (report.location[1] or 0) + 1, check.message)
            return
        told = isinstance(error, HilError | RankFailure | LimitsExceeded)
        check.traceback = (getattr(error, "details", "") if told else report.longreprtext)[:_LONGEST_TRACEBACK]
        defect = attribution.attribute(self._session, check, evidence, error)
        report.outcome = "failed"
        if told or defect:
            details = "" if isinstance(error, HilError) else check.traceback
            report.longrepr = "\n\n".join(filter(None, [check.message, details, f"Run it again: {check.reproduce}"]))
        if defect and check.outcome is Outcome.KNOWN_DEFECT:
            report.outcome, report.wasxfail = "skipped", f"{defect.id}: {defect.title}"

    def _conclude(self, check: Check, evidence: Evidence, reliance: Reliance, report: pytest.TestReport) -> None:
        check.measurements = tuple(evidence.measure.measurements)
        check.observations = evidence.measure.observations
        check.logs, check.device_uses = tuple(evidence.logs), tuple(evidence.device_uses)
        if check.outcome is Outcome.PASSED:
            check.no_longer_reproduces = attribution.contradicted(self._session, check)
        # Plain data on the report is what xdist carries to its controller.
        news = {"check": to_json(check), "reliance": to_json(reliance)}
        if check.generation not in self._reported_nodes and (node := self._session.lab.known_node(check.generation)):
            self._reported_nodes.add(check.generation)
            news["node"] = to_json(node)
        report.ascend_hil = news  # type: ignore[attr-defined]


def _message(error: BaseException) -> str:
    plain = isinstance(error, HilError | RankFailure | AssertionError | pytest.skip.Exception | pytest.fail.Exception)
    return str(error) if plain and str(error) else f"{type(error).__name__}: {error}"

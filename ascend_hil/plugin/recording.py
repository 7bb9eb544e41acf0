"""Keeps the run record as results arrive. Under xdist this runs in the controller."""

import dataclasses
import threading
import time
from typing import Any

import pytest

from ascend_hil.errors import HilError
from ascend_hil.node.model import Node
from ascend_hil.plugin.blame import Reliance, reassigned
from ascend_hil.plugin.outcomes import SharedFailures
from ascend_hil.plugin.state import Session
from ascend_hil.record.model import Check, Fault, Outcome, Run
from ascend_hil.record.store import RunWriter
from ascend_hil.validation import from_json

_SAVE_SECONDS = 0.25


class Recorder:
    def __init__(self, session: Session, run: Run) -> None:
        self.run = run
        self.failed_write: HilError | None = None
        self.folder = session.folder
        self._defects = session.defects
        self._writer = RunWriter(session.folder)
        self._places: dict[str, int] = {}
        self._reliances: dict[int, Reliance] = {}  # by place
        self._shared_failures = SharedFailures()
        self._changed = threading.Event()
        self._closing = threading.Event()
        self._saver = threading.Thread(target=self._keep_saving, name="run record", daemon=True)
        self._pytest: pytest.Session | None = None

    def open(self, pytest_session: pytest.Session) -> None:
        self._pytest = pytest_session
        self._writer.save(self.run)
        self._saver.start()

    def plan(self, checks: dict[str, Check]) -> None:
        """Everything selected is in the record from the start, as not run, by pytest's id."""
        self._places = {node_id: place for place, node_id in enumerate(checks)}
        self.run.checks = list(checks.values())
        self.run.plan = tuple(check.id for check in checks.values())
        self._changed.set()

    def check(self, node_id: str) -> Check | None:
        return self.run.checks[self._places[node_id]] if node_id in self._places else None

    def add_error(self, message: str) -> None:
        if message not in self.run.errors:
            self.run.errors += (message,)
            self._changed.set()

    def close(self, complete: bool) -> None:
        self._closing.set()
        self._changed.set()
        self._saver.join()
        self.run.checks = reassigned(
            [(check, self._reliances.get(place, Reliance())) for place, check in enumerate(self.run.checks)]
        )
        self.run.ended, self.run.complete = time.time(), complete
        self._save()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.add_error(f"cannot collect {report.nodeid}: {report.longreprtext.strip().splitlines()[-1]}")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        # Mark the check as interrupted now; its result overwrites this.
        self._update(
            nodeid, outcome=Outcome.INTERRUPTED, started=time.time(), message="the run ended during this check"
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, "ascend_hil", None):
            self._take(report.nodeid, result)
        elif report.when not in ("setup", "call", "teardown"):  # xdist's word for a worker that died
            self._update(report.nodeid, outcome=Outcome.CRASHED, fault=Fault.HARNESS, message=report.longreprtext)
        if self.failed_write and self._pytest:
            self._pytest.shouldstop = str(self.failed_write)

    def _take(self, node_id: str, result: dict[str, Any]) -> None:
        # A shared failure counts once across all workers.
        check = self._shared_failures.counted_once(from_json(Check, result["check"]), result["shared"])
        if "node" in result:
            node = from_json(Node, result["node"])
            if all((known.generation, known.hostname) != (node.generation, node.hostname) for known in self.run.nodes):
                self.run.nodes = tuple(sorted((*self.run.nodes, node), key=lambda each: each.generation))
        named = {check.defect, *check.no_longer_reproduces} - {defect.id for defect in self.run.defects}
        self.run.defects += tuple(defect.summary() for defect in self._defects if defect.id in named)
        self.run.checks[self._places[node_id]] = check
        self._reliances[self._places[node_id]] = from_json(Reliance, result["reliance"])
        self._changed.set()

    def _update(self, node_id: str, **changes: Any) -> None:
        if (place := self._places.get(node_id)) is not None:
            self.run.checks[place] = dataclasses.replace(self.run.checks[place], **changes)
            self._changed.set()

    def _keep_saving(self) -> None:
        while self._changed.wait() and not self._closing.is_set():
            self._changed.clear()
            self._save()
            if self._closing.wait(_SAVE_SECONDS):
                return

    def _save(self) -> None:
        try:
            self._writer.save(self.run)
        except HilError as error:
            self.failed_write = error

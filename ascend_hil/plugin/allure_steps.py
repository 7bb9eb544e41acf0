"""Puts a check's `allure.step` and `allure.attach` into its evidence, and labels it for Allure's options."""

import dataclasses
import mimetypes
import time
from collections.abc import Generator
from pathlib import Path

import allure
import allure_commons
import pytest

from ascend_hil.evidence import Evidence
from ascend_hil.plugin.selection import level_of
from ascend_hil.plugin.state import EVIDENCE
from ascend_hil.record.model import Step
from ascend_hil.report.allure_results import SEVERITY_BY_LEVEL
from ascend_hil.text import one_line

MOST_STEPS = 1000  # of one check; later ones are not kept


class AllureBridge:
    """A plugin of both pytest and Allure."""

    def __init__(self) -> None:
        self._item: pytest.Item | None = None
        self._open: dict[str, int] = {}  # by Allure's id: the index of each step that has not ended

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if item.nodeid.startswith("suites/") and (severity := SEVERITY_BY_LEVEL.get(level_of(item))):
            item.add_marker(pytest.mark.allure_label(severity, label_type="severity"))
            item.add_marker(pytest.mark.allure_label(item.nodeid.split("/")[1], label_type="area"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item, self._open = item, {}
        allure_commons.plugin_manager.register(self)
        try:
            return (yield)
        finally:
            allure_commons.plugin_manager.unregister(self)

    @property
    def _evidence(self) -> Evidence | None:
        return self._item.stash.get(EVIDENCE, None) if self._item else None

    @property
    def _innermost(self) -> int | None:
        return max(self._open.values(), default=None)

    @allure_commons.hookimpl
    def start_step(self, uuid: str, title: str) -> None:
        """A decorated function's arguments are not kept: they may be secrets, or tensors."""
        if (evidence := self._evidence) and len(evidence.steps) < MOST_STEPS:
            evidence.steps.append(Step(one_line(str(title)), time.time(), self._innermost))
            self._open[uuid] = len(evidence.steps) - 1

    @allure_commons.hookimpl
    def stop_step(self, uuid: str, exc_val: BaseException | None) -> None:
        if (evidence := self._evidence) and uuid in self._open:
            index = self._open.pop(uuid)
            error = None if exc_val is None else one_line(f"{type(exc_val).__name__}: {exc_val}")
            step = evidence.steps[index]
            evidence.steps[index] = dataclasses.replace(step, duration=time.time() - step.started, error=error)

    @allure_commons.hookimpl
    def attach_data(self, body: str | bytes, name: str | None, attachment_type: object) -> None:
        if isinstance(attachment_type, allure.attachment_type):
            attachment_type = attachment_type.mime_type
        if evidence := self._evidence:
            content = body.encode(errors="backslashreplace") if isinstance(body, str) else body
            evidence.attach_file(str(name or "attachment"), content, str(attachment_type or ""), self._innermost)

    @allure_commons.hookimpl
    def attach_file(self, source: str | Path, name: str | None, attachment_type: object) -> None:
        path = Path(source)
        self.attach_data(path.read_bytes(), name or path.name, attachment_type or mimetypes.guess_type(path)[0])

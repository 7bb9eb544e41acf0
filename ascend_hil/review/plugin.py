"""The pytest plugin of a review. It has three options.

`--choice` runs only the checks of a `Choice`. `--marks` saves which lines each check ran. `--early-stop`, which needs
a choice, leaves out the checks that would only show a failure again.
"""

import functools
import pickle
from collections.abc import Generator
from pathlib import Path

import pytest

from ascend_hil.errors import NotRun
from ascend_hil.plugin.estimates import launch_group
from ascend_hil.plugin.state import EVIDENCE, PLANNED
from ascend_hil.record.model import FAILURES, Check, Fault
from ascend_hil.review.choice import Choice
from ascend_hil.review.tracing import BEFORE_CHECKS, Tracer, save_marks
from ascend_hil.validation import from_json


def choice_arguments(choice: Choice, folder: Path) -> list[str]:
    """For pytest. `folder` must be private, and must exist until the run ends."""
    (folder / "choice").write_bytes(pickle.dumps(choice))
    return ["-p", __name__, f"--choice={folder / 'choice'}"]


def tracing_arguments(tracer: Tracer) -> list[str]:
    return ["-p", __name__, f"--marks={tracer.marks}"]


class EarlyStop:
    """Its notes are files, so that xdist's workers share them and the review can read them."""

    def __init__(self, folder: Path) -> None:
        self.arguments = ["-p", __name__, f"--early-stop={folder}"]
        self._folder = folder
        self._started_groups: set[object] = set()

    @property
    def failed(self) -> set[str]:
        return self._ids("failed")

    @property
    def left_out(self) -> set[str]:
        return self._ids("left-out")

    def admits(self, check: Check, choice: Choice) -> bool:
        """A check costs little if it makes no launch, or shares one that has been made."""
        is_costly = check.needs.devices and launch_group(check) not in self._started_groups
        if is_costly and any(choice.would_repeat(failed, check) for failed in self.failed):
            self._add("left-out", check)
            return False
        self._started_groups.add(launch_group(check))
        return True

    def note(self, result: Check) -> None:
        if result.outcome in FAILURES and result.fault is Fault.SUBJECT:
            self._add("failed", result)

    def _ids(self, name: str) -> set[str]:
        file = self._folder / name
        return set(file.read_text().splitlines()) if file.exists() else set()

    def _add(self, name: str, check: Check) -> None:
        with (self._folder / name).open("a") as notes:
            notes.write(f"{check.id}\n")


def pytest_addoption(parser: pytest.Parser) -> None:
    for option in ("--choice", "--marks", "--early-stop"):
        parser.addoption(option, type=Path)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    yield
    if config.option.choice:
        by_id = {item.stash[PLANNED].id: item for item in items if PLANNED in item.stash}
        chosen = _choice(config).of([item.stash[PLANNED] for item in by_id.values()])
        items[:] = [by_id.pop(check.id) for check in chosen]
        config.hook.pytest_deselected(items=list(by_id.values()))


@pytest.hookimpl(wrapper=True)
def pytest_collection_finish(session: pytest.Session) -> Generator[None]:
    yield
    if marks := session.config.option.marks:
        save_marks(marks, BEFORE_CHECKS, [])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    result = yield
    if marks := item.config.option.marks:
        save_marks(marks, item.nodeid, item.stash[EVIDENCE].shared_launches if EVIDENCE in item.stash else [])
    return result


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.config.option.early_stop and not _early_stop(item.config).admits(item.stash[PLANNED], _choice(item.config)):
        raise NotRun("a check of the same change has failed", "Use --keep-going.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if item.config.option.early_stop and (result := getattr(report, "ascend_hil", None)):
        _early_stop(item.config).note(from_json(Check, result["check"]))
    return report


@functools.cache
def _choice(config: pytest.Config) -> Choice:
    choice: Choice = pickle.loads(config.option.choice.read_bytes())
    return choice


@functools.cache
def _early_stop(config: pytest.Config) -> EarlyStop:
    return EarlyStop(config.option.early_stop)

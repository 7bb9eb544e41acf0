"""A pytest plugin that leaves out the checks which would only show a failure again."""

import functools
from collections.abc import Generator
from pathlib import Path

import pytest

from ascend_hil.errors import NotRun
from ascend_hil.plugin.estimates import launch_group
from ascend_hil.plugin.state import PLANNED
from ascend_hil.record.model import FAILURES, Check, Fault
from ascend_hil.review.reach.choice import Choice
from ascend_hil.review.reach.selecting import chosen
from ascend_hil.validation import from_json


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


@functools.cache
def _stop_of(config: pytest.Config) -> EarlyStop:
    return EarlyStop(Path(config.option.early_stop))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--early-stop", type=Path)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if not _stop_of(item.config).admits(item.stash[PLANNED], chosen(item.config)):
        raise NotRun("a check of the same change has failed", "Use --keep-going.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if news := getattr(report, "ascend_hil", None):
        _stop_of(item.config).note(from_json(Check, news["check"]))
    return report

"""Points allure-pytest at the run folder, and marks each result so that the record can correct it afterwards."""

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import allure
import allure_commons
import pytest
from allure_commons.logger import AllureFileLogger
from allure_commons.model2 import TestResult
from allure_pytest.listener import AllureListener

from ascend_hil.record.model import Check
from ascend_hil.report.allure_results import RESULTS_FOLDER, reconcile

__all__ = ["configure", "describe", "reconcile"]


class _Listener(AllureListener):
    """Without a file for each use of each fixture, which takes longer to write than a mocked check takes to run."""

    pytest_fixture_setup = None
    pytest_fixture_post_finalizer = None

    def _update_fixtures_children(self, item: pytest.Item) -> None:
        pass


class _Logger(AllureFileLogger):
    """Writes the same results with json's C encoder. It never cleans: a worker's successor would delete results."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, clean=False)
        self._folder = folder

    @allure_commons.hookimpl
    def report_result(self, result: TestResult) -> None:
        (self._folder / f"{result.uuid}-result.json").write_text(json.dumps(result, default=_filled_fields))


def _filled_fields(part: object) -> dict[str, Any]:
    return {name: value for name, value in vars(part).items() if value}


def configure(config: pytest.Config, run_folder: Path) -> None:
    """Call this before allure-pytest's own `pytest_configure`, in the controller and in each worker."""
    results = run_folder.absolute() / RESULTS_FOLDER
    asked_for, config.option.allure_report_dir = config.option.allure_report_dir, None
    if asked_for and not hasattr(config, "workerinput"):
        # A user's --alluredir gets a copy at the end: until reconciled, an interrupted check reads as passed.
        config.add_cleanup(functools.partial(_copy_results, results, Path(asked_for).absolute()))
    listener = _Listener(config)
    config.pluginmanager.register(listener, "allure_listener")
    for plugin in (listener, _Logger(results)):
        allure_commons.plugin_manager.register(plugin)
        config.add_cleanup(functools.partial(allure_commons.plugin_manager.unregister, plugin))


def _copy_results(results: Path, copy: Path) -> None:
    if results.is_dir() and results.resolve() != copy.resolve():
        shutil.copytree(results, copy, dirs_exist_ok=True)


def describe(item: pytest.Item, check: Check) -> None:
    """Name the check behind the result that allure-pytest is building for `item`."""
    allure.dynamic.label("check", check.id)
    allure.dynamic.label("attempt", str(check.attempt))
    allure.dynamic.parameter("generation", check.generation)

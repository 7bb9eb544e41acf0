"""Points allure-pytest at the run folder, and marks each result so that the record can correct it afterwards."""

import shutil
from pathlib import Path

import allure
import pytest

from ascend_hil.record.model import Check
from ascend_hil.report.allure_results import RESULTS_FOLDER, reconcile

__all__ = ["configure", "describe", "reconcile"]


def configure(config: pytest.Config, run_folder: Path) -> None:
    """Call this before allure-pytest's own `pytest_configure`, in the controller and in each worker."""
    results = run_folder / RESULTS_FOLDER
    asked_for = getattr(config.option, "allure_report_dir", None)
    if asked_for and not hasattr(config, "workerinput"):
        # A user's --alluredir gets a copy at the end: until reconciled, an interrupted check reads as passed.
        copy = Path(asked_for).absolute()
        config.add_cleanup(lambda: _copy_results(results, copy))
    config.option.allure_report_dir = str(results)
    config.option.clean_alluredir = False  # a worker that replaces a crashed one would delete earlier results


def _copy_results(results: Path, copy: Path) -> None:
    if results.is_dir() and results.resolve() != copy.resolve():
        shutil.copytree(results, copy, dirs_exist_ok=True)


def describe(item: pytest.Item, check: Check) -> None:
    """Name the check behind the result that allure-pytest is building for `item`."""
    allure.dynamic.label("check", check.id)
    allure.dynamic.label("attempt", str(check.attempt))
    allure.dynamic.parameter("generation", check.generation)

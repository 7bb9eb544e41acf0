"""Allure's options. Its results are made from the record when the run ends, so no Allure package is needed."""

import functools
import shutil
from pathlib import Path

import pytest

from ascend_hil.evidence import Evidence
from ascend_hil.plugin.state import is_worker
from ascend_hil.record.model import Check
from ascend_hil.report.allure_results import RESULTS_FOLDER, reconcile

__all__ = ["add_options", "configure", "describe", "keep_captured_output", "reconcile"]

_RESULT_FILES = ("*-result.json", "*-container.json", "*-globals.json", "*-attachment.*")


def add_options(parser: pytest.Parser, plugins: pytest.PytestPluginManager) -> None:
    """With allure-pytest's names and destinations. Where -p has loaded that plugin, it has added them itself."""
    if plugins.has_plugin("allure_pytest") or plugins.has_plugin("allure_pytest.plugin"):
        return
    add = parser.getgroup("ascend-hil").addoption
    add("--alluredir", dest="allure_report_dir", metavar="DIR", help="copy Allure's results there when the run ends")
    add("--clean-alluredir", action="store_true", help="first remove the results that --alluredir holds")
    add("--allure-no-capture", dest="attach_capture", action="store_false", help="keep no output that pytest captured")


def configure(config: pytest.Config, run_folder: Path) -> None:
    """Call this in the controller and in each worker. It keeps allure-pytest, if loaded, from writing results too."""
    asked_for, config.option.allure_report_dir = config.option.allure_report_dir, None
    if is_worker(config):
        return
    results = run_folder.absolute() / RESULTS_FOLDER
    results.mkdir(parents=True, exist_ok=True)  # if the run is killed, `ascend-hil report` fills it
    if asked_for:
        copy = Path(asked_for).absolute()
        config.add_cleanup(functools.partial(_copy_results, results, copy, config.option.clean_alluredir))


def _copy_results(results: Path, copy: Path, clean: bool) -> None:
    if not results.is_dir() or results.resolve() == copy.resolve():
        return
    if clean:
        for earlier in [path for pattern in _RESULT_FILES for path in copy.glob(pattern)]:
            earlier.unlink()
    shutil.copytree(results, copy, dirs_exist_ok=True)


def keep_captured_output(config: pytest.Config, report: pytest.TestReport, evidence: Evidence) -> None:
    """What the check printed or logged in pytest's own process. The teardown's report has that of every phase."""
    if config.option.attach_capture:
        for name, text in (("stdout", report.capstdout), ("stderr", report.capstderr), ("log", report.caplog)):
            evidence.attach(name, text)


def describe(item: pytest.Item, check: Check) -> None:
    """Does nothing, and is kept for callers outside the project: a result takes its labels from the record."""

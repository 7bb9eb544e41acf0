"""allure-pytest in a run. It brings the options and `allure.step`, but the results are made from the record.

Its own results would show an interrupted check as passed, and leave out a crashed one.
"""

import argparse
import functools
import shutil
from pathlib import Path

import pytest

from ascend_hil.evidence import Evidence
from ascend_hil.plugin.state import is_worker
from ascend_hil.record.model import Run
from ascend_hil.record.store import RESULTS_FOLDER
from ascend_hil.report.allure_tool import INSTALL_PACKAGES, has_packages

_PLUGIN = "allure_pytest.plugin"
_RESULT_FILES = ("*-result.json", "*-container.json", "*-globals.json", "*-attachment.*")


def add_options(parser: pytest.Parser, plugins: pytest.PytestPluginManager) -> None:
    if plugins.has_plugin("allure_pytest") or plugins.has_plugin(_PLUGIN):  # by -p
        return
    if has_packages():
        plugins.import_plugin(_PLUGIN)
    else:
        parser.addoption("--alluredir", type=_refuse, help="needs allure-pytest")


def _refuse(folder: str) -> None:
    raise argparse.ArgumentTypeError(f"this Python has no allure-pytest. {INSTALL_PACKAGES}")


def configure(config: pytest.Config, run_folder: Path) -> None:
    """Call this in the controller and in each worker, before allure-pytest is configured."""
    if not has_packages():
        return
    from ascend_hil.plugin.allure_steps import AllureBridge

    config.pluginmanager.register(AllureBridge())
    asked_for, config.option.allure_report_dir = config.option.allure_report_dir, None
    if is_worker(config) or config.option.collectonly:
        return
    results = run_folder.absolute() / RESULTS_FOLDER
    results.mkdir(parents=True, exist_ok=True)  # if the run is killed, `ascend-hil report` fills it
    if asked_for:
        copy = Path(asked_for).absolute()
        config.add_cleanup(functools.partial(_copy_results, results, copy, config.option.clean_alluredir))


def write_results(run: Run, run_folder: Path) -> None:
    """Without allure-pytest there are none, and `ascend-hil report` makes the pages from the record elsewhere."""
    if has_packages():
        from ascend_hil.report.allure_results import reconcile

        reconcile(run, run_folder)


def _copy_results(results: Path, copy: Path, clean: bool) -> None:
    if not results.is_dir() or results.resolve() == copy.resolve():
        return
    if clean:
        for earlier in [path for pattern in _RESULT_FILES for path in copy.glob(pattern)]:
            earlier.unlink()
    shutil.copytree(results, copy, dirs_exist_ok=True)


def keep_captured_output(config: pytest.Config, report: pytest.TestReport, evidence: Evidence) -> None:
    """What the check printed or logged in pytest's own process. The teardown's report has that of every phase."""
    if config.getoption("attach_capture", True):
        for name, text in (("stdout", report.capstdout), ("stderr", report.capstderr), ("log", report.caplog)):
            evidence.attach(name, text)

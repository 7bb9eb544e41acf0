"""The real suites on a transformers that has no Qwen3.5, as verl's guide for A5 installs."""

from collections import Counter
from pathlib import Path

import pytest
from folders import write

from ascend_hil.record.model import Fault, Outcome
from ascend_hil.subjects.packages import locate
from tools.runs import run_checks

NEED_THE_MODEL = ("fsdp", "megatron", "transfer/test_loop.py", "stack/test_transformers.py")


def link_all_but(package, copy, folder, pattern):
    """Make `copy` the same package, less what matches the pattern in one of its folders."""
    for part in (folder, *folder.parents)[::-1]:
        (copy / part).unlink(missing_ok=True)
        (copy / part).mkdir(parents=True)
        for entry in (package / part).iterdir():
            if not (part == folder and entry.match(pattern)):
                (copy / part / entry.name).symlink_to(entry)


@pytest.fixture
def run_suites(tmp_path):
    site = tmp_path / "site"
    link_all_but(locate("transformers", []), site / "transformers", Path("models"), "qwen3_5*")

    def run(*arguments):
        done = run_checks(["-m", "a5", *arguments, *(f"suites/{each}" for each in NEED_THE_MODEL)], [site])
        return done.status, done.run.checks

    return run


@pytest.mark.slow
def test_all_workers_together_refuse_once_and_run_nothing(run_suites):
    status, checks = run_suites("-n", "2")
    assert status == 1
    assert Counter(check.outcome for check in checks) == {Outcome.ERROR: 1, Outcome.NOT_RUN: len(checks) - 1}
    assert {check.fault for check in checks} == {Fault.ENVIRONMENT}
    assert all("has no Qwen3.5" in check.message and "transformers==5.10.4" in check.message for check in checks)


@pytest.mark.slow
def test_a_verl_that_never_trained_qwen3_5_needs_none(run_suites, tmp_path):
    files = {"verl/__init__.py": "", "verl/version/version": "0.7.1", "verl/models/transformers/monkey_patch.py": ""}
    status, checks = run_suites(f"--verl={write(tmp_path / 'old', files)}")
    assert (status, {check.outcome for check in checks}) == (0, {Outcome.NOT_APPLICABLE})

"""How many workers `-n auto` starts, and which checks go to one of them."""

import re

import pytest
from planted_project import Pytest

from ascend_hil.record.model import Outcome

# What xdist answers on a lab node. The harness's own hook wraps it.
MANY_CORES = """
import pytest

def pytest_xdist_auto_num_workers():
    return 320

@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    raise pytest.UsageError(f"{config.option.numprocesses} workers")
"""


@pytest.mark.parametrize(
    ("on", "arguments", "workers"),
    [("a3", [], 8), ("a2-busy", [], 3), ("a5", ["--devices=4-7"], 2), ("a5", ["--devices=4"], 1), (None, [], 8)],
)
def test_auto_is_bounded_by_the_free_devices(project, on, arguments, workers):
    (project / "suites" / "conftest.py").write_text(MANY_CORES)
    try:
        done = Pytest(project, "suites", "-nauto", *arguments, on=on).finish()
    finally:
        (project / "suites" / "conftest.py").unlink()
    assert re.findall(r"(\d+) workers", done.output) == [str(workers)], done.output


def test_checks_that_share_a_launch_stay_on_one_worker(project):
    done = Pytest(project, "-k", "one_launch", "-n3", "--repeat=2", "-v", on="a5").finish()
    assert [check.outcome for check in done.run.checks] == [Outcome.PASSED] * 16
    assert sorted(check.attempt for check in done.run.checks if check.device_uses) == [1, 2]
    assert len(set(re.findall(r"\[gw\d\]", done.output))) == 2


def test_the_rest_of_a_group_outlives_its_worker(project):
    done = Pytest(project, "-k", "prints or kills or last", "-n2", on="a5").finish()
    assert [check.outcome for check in done.run.checks] == [Outcome.PASSED, Outcome.CRASHED, Outcome.PASSED]

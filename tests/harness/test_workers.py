"""How many workers `-n auto` starts, and which checks go to one of them."""

import re

import pytest
from planted_project import Pytest

from ascend_hil.lab.shared_launches import SharedLaunches
from ascend_hil.ranks.wire import LaunchResult
from ascend_hil.record.model import Outcome
from ascend_hil.record.store import load_run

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
    [("a3", [], 17), ("a2-busy", [], 7), ("a5", ["--devices=4-7"], 5), ("a5", ["--devices=4"], 2), (None, [], 8)],
)
def test_auto_is_bounded_by_the_free_devices(project, on, arguments, workers):
    (project / "suites" / "conftest.py").write_text(MANY_CORES)
    try:
        done = Pytest(project, "suites", "-nauto", *arguments, on=on).finish()
    finally:
        (project / "suites" / "conftest.py").unlink()
    assert re.findall(r"(\d+) workers", done.output) == [str(workers)], done.output


def test_checks_that_share_a_launch_stay_on_one_worker_and_all_fork_from_one_server(project):
    note = "import tempfile; tempfile.mkstemp(prefix='imported-', dir=os.environ['PLANTED_NOTES'])"
    environment = {"PYTEST_XDIST_AUTO_NUM_WORKERS": "3", "PLANTED_ON_IMPORT": note}
    done = Pytest(project, "-k", "one_launch", "--repeat=2", "-v", on="a5", environment=environment, side_by_side=True)
    assert [check.outcome for check in done.finish().run.checks] == [Outcome.PASSED] * 16
    assert sorted(check.attempt for check in done.run.checks if check.device_uses) == [1, 2]
    assert len({launch.shared for check in done.run.checks for launch in check.launches}) == 2
    assert len(set(re.findall(r"\[gw\d\]", done.output))) == 2
    assert len(list(done.notes.glob("imported-*"))) == 1


def test_a_shared_launch_is_made_once_whichever_process_asks(tmp_path):
    first, second = SharedLaunches(tmp_path), SharedLaunches(tmp_path)
    assert first.result("key", lambda: LaunchResult([], cann_log="first")).cann_log == "first"
    assert second.result("key", lambda: LaunchResult([], cann_log="second")).cann_log == "first"
    assert second.result("other", lambda: LaunchResult([], cann_log="second")).cann_log == "second"


def test_the_rest_of_a_group_outlives_its_worker(project):
    done = Pytest(project, "-k", "prints or kills or last", "-n2", on="a5").finish()
    assert [check.outcome for check in done.run.checks] == [Outcome.PASSED, Outcome.CRASHED, Outcome.PASSED]


def test_workers_start_where_the_run_folder_is_a_separate_argument(project, tmp_path):
    done = Pytest(project, "-m", "a5", "-k", "first", "-n2", "--run-dir", str(tmp_path / "run")).finish()
    assert done.status == 0, done.output
    assert [check.outcome for check in load_run(tmp_path / "run").checks] == [Outcome.PASSED]

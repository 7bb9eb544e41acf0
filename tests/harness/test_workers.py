"""How many workers `-n auto` starts, which checks go to one of them, and how long that is estimated to take."""

import re
from itertools import pairwise

import pytest
from planted_project import Pytest

from ascend_hil.files import read_own_toml
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import Settings
from ascend_hil.lab.shared_launches import SharedLaunches
from ascend_hil.node.model import Node
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.plugin.estimates import Estimates, launch_group, preview_lines
from ascend_hil.ranks.wire import LaunchResult
from ascend_hil.record.model import Check, Needs, Outcome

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


def test_large_launches_take_turns_where_the_memory_holds_only_one(project):
    done = Pytest(project, "-k", "test_large", "-n2", "-v", "-m", "a5", on=None).finish()
    uses = sorted((use.started, use.ended) for check in done.run.checks for use in check.device_uses)
    assert len(uses) == 4 and len(set(re.findall(r"\[gw\d\]", done.output))) == 2
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(uses))


def test_the_rest_of_a_group_outlives_its_worker(project):
    done = Pytest(project, "-k", "prints or kills or last", "-n2", on="a5").finish()
    assert [check.outcome for check in done.run.checks] == [Outcome.PASSED, Outcome.CRASHED, Outcome.PASSED]


NODE = Node(
    "a5", "Ascend950DT_9582", "25.1.rc2", "9.1.0", "2.10.0", "aarch64", "host", load_profile("a5").devices, False
)


def check(name):
    return Check(f"suites/{name}", "", "", "a5", name.partition("/")[0], "quick", Needs(2))


SHARING = [check(f"transfer/test_a.py::test_a[a5-{n}]") for n in range(50)]
TRAINING = [check(f"fsdp/test_b.py::test_b[a5-{n}]") for n in range(12)]


@pytest.mark.parametrize(
    ("checks", "spawn", "expected"),
    [(SHARING, False, (1, 16)), (TRAINING[:2], False, (2, 90)), (TRAINING[:1], True, (1, 70))],
)
def test_a_shared_launch_counts_once_and_a_spawned_one_with_its_imports(checks, spawn, expected):
    work = Estimates.for_run(Lab(Settings(spawn=spawn), (), NODE)).of(checks)
    assert (work.launches, round(work.seconds)) == expected


@pytest.mark.parametrize(("devices", "workers", "minutes"), [(8, 1, 10), (8, 9, 3), (2, 3, 10)])
def test_the_preview_is_bounded_by_workers_and_by_devices(monkeypatch, devices, workers, minutes):
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    lab = Lab(Settings(devices=tuple(range(devices))), (), NODE)
    assert preview_lines(lab, TRAINING, workers)[-1].startswith(f"About {minutes} min for 12 launches")


def test_only_training_checks_with_launches_of_their_own_go_out_one_by_one():
    effects = [check(f"fsdp/test_effects.py::test_c[a5-{n}]") for n in range(3)]
    assert [len(set(map(launch_group, checks))) for checks in (SHARING, effects, TRAINING)] == [1, 1, 12]


def test_the_files_that_share_launches_exist():
    files = read_own_toml(root() / "suites" / "shared_launches.toml")["files"]
    assert [file for file in files if not (root() / file).is_file()] == []

"""The preview and the order of work count launches, and learn only from runs like this one."""

import dataclasses

import pytest

from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import Settings
from ascend_hil.node.model import Node
from ascend_hil.node.profile import load_profile
from ascend_hil.plugin.estimates import Estimates, launch_group
from ascend_hil.plugin.preview import preview_lines
from ascend_hil.record.model import Check, Launched, Needs, Outcome, Run
from ascend_hil.record.store import RunWriter

NODE = Node(
    "a5", "Ascend950DT_9582", "25.1.rc2", "9.1.0", "2.10.0", "aarch64", "host", load_profile("a5").devices, False
)


def check(name, *launches, outcome=Outcome.PASSED):
    area = name.partition("/")[0]
    return Check(f"suites/{name}", "", "", "a5", area, "quick", Needs(2), outcome=outcome, launches=launches)


SHARING = [check(f"transfer/test_a.py::test_a[a5-{n}]", Launched("fork", 2, 100, "key")) for n in range(50)]
TRAINING = [check(f"fsdp/test_b.py::test_b[a5-{n}]", Launched("fork", 2, 200)) for n in range(12)]


def save(folder, checks, node=NODE, **fields):
    run = Run(folder.name, "0", None, 0, (), "quick", nodes=(node,), checks=checks, **{"start_method": "fork"} | fields)
    folder.mkdir()
    RunWriter(folder).save(run)


def work(runs, checks, **settings):
    found = Estimates.for_run(Lab(Settings(**settings), (), NODE), runs).of(checks)
    return found.launches, int(found.seconds)


def test_a_shared_launch_counts_once_for_any_of_its_checks(tmp_path):
    assert work(tmp_path, SHARING) == (1, 16)
    save(tmp_path / "1", SHARING)
    assert work(tmp_path, SHARING) == (1, 101)
    assert work(tmp_path, SHARING[-1:]) == (1, 100)


def test_a_new_check_takes_its_areas_median_and_a_timeout_teaches_nothing(tmp_path):
    hung = check("fsdp/test_b.py::test_b[a5-hung]", Launched("fork", 2, 900), outcome=Outcome.TIMED_OUT)
    save(tmp_path / "1", [*TRAINING, hung])
    assert work(tmp_path, [hung]) == (1, 200)


@pytest.mark.parametrize("other", [{"hostname": "other"}, {"simulated": True}, {"soc_name": "Ascend950PR_9579"}])
def test_another_node_teaches_nothing(tmp_path, other):
    save(tmp_path / "1", TRAINING, dataclasses.replace(NODE, **other))
    assert work(tmp_path, TRAINING[:1]) == (1, 45)


def test_a_run_that_will_spawn_learns_only_from_those_that_did(tmp_path):
    save(tmp_path / "1", TRAINING)
    assert work(tmp_path, TRAINING[:1], spawn=True) == (1, 70)
    save(tmp_path / "2", SHARING, start_method="spawn", fork_failure="it hung")
    assert work(tmp_path, TRAINING[:1]) == (1, 70)


@pytest.mark.parametrize(("devices", "workers", "minutes"), [(8, 1, 41), (8, 9, 11), (2, 3, 41)])
def test_the_preview_is_bounded_by_workers_and_by_devices(tmp_path, monkeypatch, devices, workers, minutes):
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    save(tmp_path / "1", TRAINING)
    lab = Lab(Settings(devices=tuple(range(devices))), (), NODE)
    assert preview_lines(lab, TRAINING, tmp_path, workers)[-1].startswith(f"About {minutes} min for 12 launches")


def test_only_training_checks_with_launches_of_their_own_go_out_one_by_one():
    effects = [check(f"fsdp/test_effects.py::test_c[a5-{n}]") for n in range(3)]
    assert [len(set(map(launch_group, checks))) for checks in (SHARING, effects, TRAINING)] == [1, 1, 12]

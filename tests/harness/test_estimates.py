"""The preview and the order of work count launches."""

import pytest

from ascend_hil.files import read_own_toml
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import Settings
from ascend_hil.node.model import Node
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.plugin.estimates import Estimates, launch_group, preview_lines
from ascend_hil.record.model import Check, Needs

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
    assert (work.launches, int(work.seconds)) == expected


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

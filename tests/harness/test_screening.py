"""Before the first check, a bad device is named and left out, and forking is tried."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted_project import Pytest

from ascend_hil.errors import HilError
from ascend_hil.lab.screening import find_bad_devices, first_problem
from ascend_hil.lab.settings import Settings, profiles_to_simulate
from ascend_hil.paths import root
from ascend_hil.ranks.leases import Leases
from ascend_hil.record.model import Fault, Outcome

RIGHT = {"copy": "", "compute": ""}
EVERY_DEVICE = "test_every_device_copies_computes_and_joins_a_collective[a5]"


def node_with(hanging=(), miscomputing=(), cut_off=(), launches=None):
    """A launch as hardware would end it: a hang stops every rank, and a bad link spoils every rank's sum."""

    def attempt(devices):
        if launches is not None:
            launches.append(list(devices))
        if set(devices) & set(hanging):
            return [{"launch": "no answer"}] * len(devices)
        joined = {"collective": "wrong" if set(devices) & set(cut_off) else ""} if len(devices) > 1 else {}
        return [RIGHT | {"compute": "wrong" if device in miscomputing else ""} | joined for device in devices]

    return attempt


def test_a_healthy_node_takes_one_launch():
    launches = []
    found = find_bad_devices([4, 5, 6, 7], node_with(launches=launches))
    assert launches == [[4, 5, 6, 7]]
    assert found == dict.fromkeys([4, 5, 6, 7], RIGHT | {"collective": ""})


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["good", "good", "hanging", "miscomputing", "cut_off"]), min_size=1, max_size=8))
def test_no_bad_device_passes_and_two_good_neighbours_clear_every_good_one(kinds):
    of = {kind: [device for device, own in enumerate(kinds) if own == kind] for kind in set(kinds)}
    good = of.pop("good", [])
    found = find_bad_devices(range(len(kinds)), node_with(**of))
    cleared = [device for device, steps in found.items() if not first_problem(steps)]
    assert {device for device, steps in found.items() if steps.get("collective") == ""} <= set(good)
    working = [kind for kind in kinds if kind in ("good", "cut_off")]
    if len(working) > 1:
        assert set(cleared) <= set(good)
    if "good good" in " ".join(working):
        assert cleared == good
        assert all("collective" in found[device] for device in good)


def screened(project, *arguments, **environment):
    """A run of the real check of every device, and of what else the arguments name."""
    check = shutil.copy(
        root() / "suites" / "runtime" / "test_devices.py", project / "suites" / "runtime" / "devices.py"
    )
    return Pytest(project, str(check), *arguments, "--devices=4-6", on="a5", environment=environment).finish()


def test_a_device_that_does_not_open_is_named_and_no_worker_uses_it(project):
    broken = {"ASCEND_HIL_SIM_BROKEN_DEVICES": "4"}  # the first, which the fork proof meets too
    done = screened(project, "suites/runtime/test_planted.py", "-k", "every_device or test_lease_", "-n2", **broken)
    check = done.check(EVERY_DEVICE)
    assert (done.status, check.outcome, check.fault) == (1, Outcome.ERROR, Fault.ENVIRONMENT)
    assert "device 4 is bad" in check.message
    assert "--devices 5-6" in check.message
    assert [(row.logical_id, "507033" in row.problem, len(row.passed)) for row in check.devices] == [
        (4, True, 0),
        (5, False, 3),
        (6, False, 3),
    ]
    others = [each for each in done.run.checks if each is not check and "test_lease_" in each.id]
    assert [each.outcome for each in others] == [Outcome.PASSED] * 2
    assert all(4 not in use.logical_ids for each in others for use in each.device_uses)
    assert (done.run.start_method, done.run.fork_failure) == ("fork", None)


@pytest.mark.slow
def test_a_device_that_computes_wrongly_is_named(project_with_torch):
    wrong_on_6 = (
        "import torch, torch_npu; right = torch.Tensor.__matmul__; torch.Tensor.__matmul__ = lambda a, b: "
        "right(a, b) + (torch_npu._runtime.enter().visible[a.device.index] == 6)"
    )
    done = screened(project_with_torch, "-k", "every_device", PLANTED_ON_IMPORT=wrong_on_6)
    problems = {row.logical_id: row.problem for row in done.check(EVERY_DEVICE).devices}
    assert problems == {4: "", 5: "", 6: "compute: 65,536 of 65,536 values are wrong"}


# CANN before 9.0 may load no library as its runtime starts, so that no server notices.
UNNOTICED = "from torch_npu import _runtime; _runtime.enter().library.close()"


@pytest.mark.parametrize(
    ("environment", "why"),
    [
        pytest.param({"ASCEND_HIL_SIM_FORKS": "0"}, "HCCL cannot start in the fork", marks=pytest.mark.slow),
        ({"PLANTED_ON_IMPORT": UNNOTICED}, "does not follow its mask"),
        (
            {"PLANTED_ON_IMPORT": "import torch; torch.ones(1, device='npu')"},
            "importing verl enters the device's runtime",
        ),
    ],
    ids=["collective", "mask", "import"],
)
def test_a_node_that_cannot_fork_falls_back_in_one_line_and_passes(request, environment, why):
    project = request.getfixturevalue("project_with_torch" if "HCCL" in why else "project")
    done = Pytest(project, "-k", "first", "--devices=2-3", on="a5", environment=environment).finish()
    [line] = [line for line in done.output.splitlines() if "spawned" in line]
    assert why in line
    assert why in done.run.fork_failure
    [check] = done.run.checks
    assert (check.outcome, done.run.start_method, check.launches[0].start_method) == (Outcome.PASSED, "spawn", "spawn")
    assert done.leftovers() == []


@pytest.mark.parametrize(
    ("on_import", "method"),
    [
        ("torch.npu.get_device_name(0), torch.npu.get_device_name(), torch_npu._C._npu_getDeviceCount()", "fork"),
        ("torch_npu._runtime.enter()", "fork, then import"),
        ("assert torch_npu._runtime.enter().visible", "fork, then import"),
        (UNNOTICED, "spawn"),
    ],
    ids=["question", "compiled library", "library that needs a device", "unnoticed"],
)
def test_a_rank_opens_only_its_lease_whatever_its_imports_do(project, tmp_path, monkeypatch, on_import, method):
    monkeypatch.setenv("ASCEND_HIL_LOCKS", str(tmp_path))
    environment = {"PLANTED_IN_A_FAMILY": on_import, "ASCEND_HIL_LOCKS": str(tmp_path)}
    with Leases("a5").hold([4, 5], 2, seconds=1):
        done = Pytest(project, "-k", "test_lease_", "--devices=4-7", on="a5", environment=environment).finish()
    both, other = done.check("test_lease_is_kept[a5]"), done.check("test_lease_of_one_device[a5]")
    assert both.observations["opened and leased"] == "[(6, '6,7'), (7, '6,7')]"
    assert (both.launches[0].start_method, other.launches[0].start_method) == (method, "fork")
    assert (done.status, done.run.fork_failure, done.leftovers()) == (0, None, [])


def test_spawn_is_refused_where_the_harness_simulates():
    with pytest.raises(HilError, match="ascend-hil sim a5 -- pytest -m a5 --spawn"):
        profiles_to_simulate(Settings(node="sim", spawn=True))

"""A found node forks its ranks only where that has just been seen to work."""

import pytest
from planted_project import Pytest

from ascend_hil.errors import HilError
from ascend_hil.lab.settings import Settings, profiles_to_simulate
from ascend_hil.ranks.leases import Leases
from ascend_hil.record.model import Outcome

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

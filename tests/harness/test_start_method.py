"""A found node forks its ranks only where that has just been seen to work."""

import pytest
from planted_project import Pytest

from ascend_hil.errors import HilError
from ascend_hil.lab.choice import profiles_to_simulate
from ascend_hil.lab.settings import Settings
from ascend_hil.record.model import Outcome

# A runtime that reads the mask as it loads, and never again.
EARLY_MASK = "from torch_npu import _node; seen = _node.visible_devices(); _node.visible_devices = lambda: seen"
_FIXES_MASK = f"exec({EARLY_MASK!r}, {{}}) or ask(*_)"


@pytest.mark.parametrize(
    ("environment", "why"),
    [
        ({"ASCEND_HIL_SIM_FORKS": "0"}, "HCCL cannot start in the fork"),
        ({"PLANTED_ON_IMPORT": EARLY_MASK}, "a forked rank sees devices beyond its mask"),
        ({"PLANTED_ON_IMPORT": "import torch; torch.ones(1, device='npu')"}, "importing verl initialises a device"),
    ],
    ids=["collective", "mask", "import"],
)
def test_a_node_that_cannot_fork_falls_back_in_one_line_and_passes(project, environment, why):
    done = Pytest(project, "-k", "first", "--devices=2-3", on="a5", environment=environment).finish()
    [line] = [line for line in done.output.splitlines() if "spawned" in line]
    assert why in line
    assert why in done.run.fork_failure
    [check] = done.run.checks
    assert (check.outcome, done.run.start_method, check.launches[0].start_method) == (Outcome.PASSED, "spawn", "spawn")
    assert done.leftovers() == []


def test_where_only_naming_the_chip_breaks_a_fork_each_rank_names_it(project):
    naming = f"import torch; torch.npu.get_device_name = lambda *_, ask=torch.npu.get_device_name: {_FIXES_MASK}"
    done = Pytest(project, "-k", "names_the_chip", on="a5", environment={"PLANTED_ON_IMPORT": naming}).finish()
    [check] = done.run.checks
    assert (check.outcome, done.run.fork_failure) == (Outcome.PASSED, None)
    assert check.launches[0].start_method == "fork, then import"


def test_spawn_is_refused_where_the_harness_simulates():
    with pytest.raises(HilError, match="ascend-hil sim a5 -- pytest -m a5 --spawn"):
        profiles_to_simulate(Settings(node="sim", spawn=True))

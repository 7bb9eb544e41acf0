import subprocess
import sys
import threading

import pytest
from planted_project import wait_until

from ascend_hil.errors import HilError
from ascend_hil.ranks.leases import Leases

NODE = list(range(4))


@pytest.fixture
def leases(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HIL_LOCKS", str(tmp_path))
    return Leases(None)


def refused(leases, candidates, count):
    try:
        with leases.hold(candidates, count, seconds=0):
            return False
    except HilError:
        return True


def test_holders_get_different_devices_and_give_them_back(leases):
    with leases.hold(NODE, 3, 1) as first, leases.hold(NODE, 1, 1) as second:
        assert sorted(first + second) == NODE
        assert refused(leases, NODE, 1)
    assert not refused(leases, NODE, 4)


def test_a_big_request_is_not_overtaken_by_small_ones(leases):
    got = []

    def wait_for_all():
        with leases.hold(NODE, 4, 60) as devices:
            got.extend(devices)

    waiter = threading.Thread(target=wait_for_all)
    with leases.hold(NODE, 1, 1):
        waiter.start()
        wait_until(lambda: refused(leases, NODE, 1))  # three are free, and promised
        assert not refused(leases, [32768], 1)
    waiter.join()
    assert got == NODE


def test_a_lease_dies_with_its_owner(leases):
    script = "from ascend_hil.ranks.leases import Leases\nwith Leases(None).hold([2], 1, 1): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        assert leases.held(2)
        owner.kill()
    assert not leases.held(2)


def test_a_simulated_node_does_not_take_the_real_one(leases):
    with Leases("a5").hold(NODE, 4, 1):
        assert not refused(leases, NODE, 4)
        assert refused(Leases("a5"), NODE, 1)


def test_only_the_wait_for_another_run_counts_against_the_limit(leases):
    got = []

    def wait_as_a_sibling():
        with Leases(None, run="ours").hold(NODE, 4, seconds=0.1) as devices:
            got.extend(devices)

    sibling = threading.Thread(target=wait_as_a_sibling)
    with Leases(None, run="ours").hold(NODE, 1, 1):
        with pytest.raises(HilError, match="another ascend-hil run"), Leases(None, run="theirs").hold(NODE, 4, 0.1):
            pass
        sibling.start()
        sibling.join(0.5)
    sibling.join()
    assert got == NODE

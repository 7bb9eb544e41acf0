import pytest

from ascend_hil.record.model import DeviceUse
from tools.rehearse import audit

LEASES = [DeviceUse("node", (4, 5), 10.0, 20.0), DeviceUse("node", (6, 7), 10.0, 20.0)]


def opening(device, mask, time=15.0, rank="0"):
    return {"event": "open", "pid": 9, "time": time, "device": device, "mask": mask, "rank": rank}


def test_ranks_within_their_leases_pass():
    narrowed, of_the_fork_proof = opening("7", "7"), opening("5", "5,6", time=1.0)
    assert audit([opening("4", "4,5"), narrowed, of_the_fork_proof, {"event": "start"}], LEASES) == []


@pytest.mark.parametrize(
    ("event", "problem"),
    [
        (opening("4", "6,7"), "process 9 opened device 4, but its mask is 6,7"),
        (opening("0", "unset"), "its mask is unset"),
        (opening("3", "3"), "beyond the booked devices"),
        (opening("4", "4,5,6,7"), "which no launch had leased"),
        (opening("4", "4,5", time=25.0), "which no launch had leased"),
        (opening("4", "4,5,6,7", time=1.0, rank="unset"), "is no rank"),
        ({"event": "gap", "what": "aclrtCmoAsync"}, "the fake CANN lacks aclrtCmoAsync"),
    ],
)
def test_a_device_outside_the_lease_or_a_gap_fails(event, problem):
    (found,) = audit([opening("4", "4,5"), event], LEASES)
    assert problem in found


def test_an_empty_log_fails():
    assert audit([], LEASES) == ["no process opened a device, so nothing was rehearsed"]

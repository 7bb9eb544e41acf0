"""Which devices a run takes, and when it gives one up."""

import dataclasses

import pytest

from ascend_hil.errors import HilError, NotRun
from ascend_hil.lab import pool
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.pool import DevicePool
from ascend_hil.lab.settings import Settings
from ascend_hil.node.model import Node
from ascend_hil.node.profile import load_profile
from ascend_hil.ranks.leases import Leases

HEALTHS = ("OK", "Warning", "Alarm")
DEVICES = [dataclasses.replace(d, health=h) for d, h in zip(load_profile("a5").devices, HEALTHS, strict=False)]


@pytest.fixture(autouse=True)
def private_leases(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HIL_LOCKS", str(tmp_path))
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(("named", "used"), [(None, [0]), ((0, 1, 2), [0, 1])])
def test_a_device_with_a_warning_is_used_only_where_it_is_named(monkeypatch, named, used):
    monkeypatch.setattr(pool, "DeviceListing", lambda: lambda: DEVICES)
    node = Node("a5", "Ascend950DT_9582", "25.1.rc2", "9.1.0", "2.10.0", "aarch64", "host", tuple(DEVICES), True)
    devices = Lab(Settings(devices=named), profiles=(), probed=node).pool("a5")
    with devices.lend(len(used), seconds=1) as lent:
        assert [device.logical_id for device in lent] == used
    assert devices.devices == lent
    assert any("device 1" in note and "Warning" in note and "--devices" in note for note in devices.notes())


def failing(times):
    failures = iter(range(times))

    def look():
        if next(failures, None) is not None:
            raise HilError("npu-smi gave no answer in 30 s", "Wait.")
        return DEVICES

    return DevicePool(DEVICES, Leases(None), look)


def test_npu_smi_is_asked_again_before_a_device_is_given_up(monkeypatch):
    monkeypatch.setattr(pool.time, "sleep", lambda _: None)
    with failing(2).lend(1, seconds=1) as lent:
        assert lent == DEVICES[:1]
    with pytest.raises(NotRun, match="device 0 was lost: npu-smi gave no answer"), failing(3).lend(1, seconds=1):
        pass

"""How fast each of verl's paths is on this node. The figures are recorded, and have no limit."""

import shutil

import pytest

from ascend_hil.checks import Cause, Excuse, Unmet
from suites.transfer.deliveries import BucketedPlan, EnginePlan, assert_delivered
from suites.transfer.launches import by_buckets, by_engine
from suites.transfer.payloads import MIB, Payload, layers

SMALL = Payload("256MiB", layers(32, 8 * MIB), rounds=2, bucket_mib=32)
LARGE = Payload("8GiB", layers(128, 64 * MIB), rounds=2, bucket_mib=512)
SECONDS = 900

pytestmark = [
    pytest.mark.hardware,
    pytest.mark.parametrize(
        "payload", [SMALL, pytest.param(LARGE, marks=pytest.mark.level("full"))], ids=lambda payload: payload.name
    ),
]


def record_bandwidth(measure, reports, payload):
    """Of the second round, since the first also pays for connections, and by the rank that took longest."""
    assert_delivered(reports, payload)
    seconds = max(report[payload.name][-1].seconds for report in reports)
    measure.record("bandwidth", payload.nbytes / seconds / 1e9, unit="GB/s")


def test_bandwidth_by_ipc(ranks, measure, with_ipc, payload):
    """A large payload arrives intact by IPC, at the recorded rate."""
    record_bandwidth(measure, by_buckets(ranks, BucketedPlan((payload,), ipc=True), SECONDS), payload)


def test_bandwidth_by_shm(ranks, measure, payload):
    """A large payload arrives intact through shared memory, at the recorded rate."""
    if shutil.disk_usage("/dev/shm").free < payload.bucket_mib * MIB:
        raise Unmet(
            f"/dev/shm has no room for a bucket of {payload.bucket_mib} MiB",
            "Give the container --shm-size.",
            Excuse(Cause.NODE_LACKS_FEATURE, feature="room in /dev/shm"),
        )
    record_bandwidth(measure, by_buckets(ranks, BucketedPlan((payload,), ipc=False), SECONDS), payload)


@pytest.mark.devices(3)
def test_bandwidth_by_hccl(ranks, measure, payload):
    """A large payload arrives intact at two receivers over HCCL, at the recorded rate."""
    record_bandwidth(measure, by_engine(ranks, EnginePlan("hccl", (payload,), "free"), seconds=SECONDS), payload)


@pytest.mark.devices(3)
@pytest.mark.optional("mooncake")
@pytest.mark.parametrize("buffers", ["cpu", "npu"])
def test_bandwidth_by_mooncake(request, ranks, measure, buffers, payload):
    """A large payload arrives intact at two receivers, over TCP or the Ascend transport, at the recorded rate."""
    request.getfixturevalue("mooncake_for_ascend" if buffers == "npu" else "mooncake")
    plan = EnginePlan("mooncake", (payload,), "free", options={"device": buffers})
    record_bandwidth(measure, by_engine(ranks, plan, seconds=SECONDS), payload)

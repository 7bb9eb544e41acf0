"""verl's HCCL checkpoint engine, from one trainer to two receivers on other devices."""

import re
from itertools import pairwise

import pytest

from ascend_hil.checks import RankError, expect
from suites.transfer.deliveries import SECONDS, EnginePlan, assert_delivered
from suites.transfer.launches import by_engine, cases, engines, launched_with
from suites.transfer.payloads import LONG_RUN, MIB, OVER_A_BUCKET, PAYLOADS, UNALIGNED

pytestmark = pytest.mark.devices(3)

ALONE = (*UNALIGNED, *OVER_A_BUCKET, "strided", "repeated-name")
BUCKETS = range(7)  # of the long run, with two weights in each


@pytest.fixture
def long_run(ranks):
    """Each round of the sender, the two receivers and a second trainer."""
    return [rank[LONG_RUN.name] for rank in by_engine(ranks, EnginePlan("hccl", (LONG_RUN,)), trainers=2)]


@pytest.mark.parametrize("payload", cases(without=["repeated-name"]))
def test_payload_arrives_by_hccl(ranks, payload):
    """Each receiver's model holds the names, order, dtypes, shapes and bytes that were sent."""
    assert_delivered(by_engine(ranks, EnginePlan("hccl", launched_with(payload, alone=ALONE))), payload)


def test_hccl_refuses_a_repeated_name(ranks):
    """A bucket's table cannot hold a name twice, so the sender stops and does not drop a weight."""
    payload = PAYLOADS["repeated-name"]
    with pytest.raises(RankError) as refusal:
        assert_delivered(by_engine(ranks, EnginePlan("hccl", (payload,))), payload)
    raised = refusal.value.raised
    # verl's assert has no message, so the line that raised is all that says why.
    if raised.kind != "AssertionError" or not re.search(r"assert .*name not in bucket_meta", raised.traceback):
        raise refusal.value


def test_hccl_keeps_its_group_for_later_rounds(ranks):
    """Two updates of many buckets arrive over one group, from the first of two trainers."""
    assert_delivered(by_engine(ranks, EnginePlan("hccl", (LONG_RUN,)), trainers=2), LONG_RUN)


def test_hccl_refuses_another_topology_on_the_old_group(ranks):
    """Without rebuild_group, a new rank or size is an error, and not a broadcast to the wrong peers."""
    plan = EnginePlan("hccl", (LONG_RUN,))
    for refusals in ranks.run(engines.join_again, plan, count=3, seconds=SECONDS, listens=True):
        assert [str(refusal).split()[0] for refusal in refusals] == ["rank", "world_size"]


def test_hccl_rebuilds_its_group_on_request(ranks):
    """With rebuild_group, which elastic rollouts need, each update arrives over a new group."""
    assert_delivered(by_engine(ranks, EnginePlan("hccl", (LONG_RUN,), options={"rebuild_group": True})), LONG_RUN)


def test_hccl_second_trainer_exports_but_does_not_send(long_run):
    """Every trainer takes all of its weights, since exporting a sharded one is a collective."""
    for delivery in long_run[3]:
        assert delivery.steps_among("take", "publish") == ["take"] * len(LONG_RUN.weights)


def test_hccl_meets_once_and_then_fills_its_buckets(long_run):
    """Each update starts with a barrier, and takes no more broadcasts than it has buckets."""
    for rank in long_run[:3]:
        for delivery in rank:
            assert delivery.steps_among("barrier", "publish") == ["barrier"] + ["publish"] * len(BUCKETS)


def test_hccl_broadcasts_on_the_calling_thread(long_run):
    """A thread of an executor has no device context, and HCCL refuses its calls."""
    for index, rank in enumerate(long_run):
        expect("other thread" not in rank[0].steps, f"rank {index} broadcast from another thread", thread="other")


def test_hccl_sends_a_bucket_only_when_it_is_filled(long_run):
    """The copies into a bucket are waited for, because the communicator has a stream of its own choosing."""
    for bucket in BUCKETS:
        waited = long_run[0][0].synchronized_between(("take", 2 * bucket + 1), ("publish", bucket))
        assert waited, f"bucket {bucket} was broadcast without a synchronize"


def test_hccl_sender_returns_only_when_the_broadcast_has_ended(long_run):
    """A broadcast is only enqueued, and the caller frees the buckets as soon as the sender returns."""
    waited = long_run[0][0].synchronized_between(("publish", -1), ("return", 0))
    expect(waited, "the sender returned before its broadcast had ended", unawaited="last broadcast")


def test_hccl_hands_a_bucket_over_only_when_it_has_landed(long_run):
    """A loader may read on another stream, so a synchronize must lie between a broadcast and its weights."""
    for bucket in BUCKETS:
        waited = long_run[1][0].synchronized_between(("publish", bucket), ("hand over", 2 * bucket))
        expect(waited, f"bucket {bucket} was handed over before its broadcast had ended", unawaited_bucket=bucket)


def test_hccl_takes_its_two_buckets_in_turn(long_run):
    """One bucket is filled or read while the other is on its way."""
    for rank in long_run[:3]:
        assert [first != second for first, second in pairwise(rank[0].buffers)] == [True] * (len(BUCKETS) - 1)


def test_hccl_frees_its_buckets_after_an_update(long_run):
    """Both buckets go back to the device, whose memory the rollout needs."""
    for *_, last in long_run:
        assert last.freed_bytes >= 2 * MIB
        assert "empty_cache" in last.steps

"""verl's transfer to a rollout that shares the trainer's device, through ServerAdapter and the bucketed pair."""

import pytest

from ascend_hil.checks import RankError, expect, features
from suites.transfer.deliveries import SECONDS, BucketedPlan, assert_delivered
from suites.transfer.launches import bucketed, by_buckets, cases, launched_with
from suites.transfer.payloads import LONG_RUN, OVER_A_BUCKET, PAYLOADS, UNALIGNED

ALONE = (*UNALIGNED, *OVER_A_BUCKET, "strided")


@pytest.fixture(params=["ipc", "shm"])
def ipc(request):
    """Each of the two paths, whichever verl would choose."""
    if request.param == "ipc":
        request.getfixturevalue("with_ipc")
    return request.param == "ipc"


@pytest.mark.level("quick")
def test_weights_arrive_by_the_path_that_verl_chooses(ranks, measure):
    """Two updates of several buckets each arrive byte for byte, by whichever path verl takes on this node."""
    sender, receiver = by_buckets(ranks, BucketedPlan((LONG_RUN,), ipc=None))
    measure.observe("path", "shared memory" if receiver[LONG_RUN.name][0].segments else "IPC")
    assert_delivered([sender, receiver], LONG_RUN)


def test_verl_chooses_ipc_where_the_node_has_it(ranks, has_ipc):
    """Weights go through /dev/shm only on a node whose driver or CANN has no IPC."""
    _, receiver = by_buckets(ranks, BucketedPlan((LONG_RUN,), ipc=None))
    taken = "shared memory" if receiver[LONG_RUN.name][0].segments else "IPC"
    right = "IPC" if has_ipc else "shared memory"
    expect(taken == right, f"verl sent the weights by {taken}, on a node that calls for {right}", ipc=taken == "IPC")


@pytest.mark.parametrize("payload", cases())
def test_payload_arrives_by_ipc(ranks, with_ipc, payload):
    """The receiver's model holds the names, order, dtypes, shapes and bytes that were sent."""
    assert_delivered(by_buckets(ranks, BucketedPlan(launched_with(payload, alone=ALONE), ipc=True)), payload)


@pytest.mark.parametrize("payload", cases(without=OVER_A_BUCKET))
def test_payload_arrives_by_shm(ranks, payload):
    """The same holds for shared memory, which a node without IPC falls back to."""
    assert_delivered(by_buckets(ranks, BucketedPlan(launched_with(payload, alone=ALONE), ipc=False)), payload)


def test_shm_refuses_a_weight_over_the_bucket(ranks):
    """Shared memory cannot carry a weight larger than the bucket. verl says so, and names the setting to raise."""
    with pytest.raises(RankError, match=r"rank 0 .*large\.0.* too large .*update_weights_bucket_megabytes"):
        by_buckets(ranks, BucketedPlan((PAYLOADS["over-a-bucket"],), ipc=False))


def test_a_slow_loader_is_not_overtaken(ranks, ipc):
    """The loader reads each bucket only when the sender can go no further, and still finds its own weights there."""
    assert_delivered(by_buckets(ranks, BucketedPlan((LONG_RUN,), ipc, "slow")), LONG_RUN)


def test_a_loader_may_keep_its_tensors(ranks, ipc):
    """A tensor that the loader keeps until the end of the update, as one of LoRA adapters does, is still intact."""
    payload = PAYLOADS["many-buckets"]
    assert_delivered(by_buckets(ranks, BucketedPlan((payload,), ipc, "keeps-views")), payload)


def test_buckets_are_filled_and_leave_nothing_behind(ranks, ipc):
    """Weights take the path that was chosen, in full buckets. Nothing in /dev/shm outlasts an update."""
    _, receiver = by_buckets(ranks, BucketedPlan((LONG_RUN,), ipc, "slow"))
    for delivery in receiver[LONG_RUN.name]:
        assert [tensors for tensors, _ in delivery.buckets] == [2] * 7
        assert len(delivery.segments) == (0 if ipc else 1)
        assert [file for file in delivery.leftovers if not file.endswith(".sock")] == []


def test_each_update_has_a_segment_of_its_own(ranks):
    """Every rank of a node shares /dev/shm, so a name that came twice would mix the weights of two of them."""
    _, receiver = by_buckets(ranks, BucketedPlan((LONG_RUN,), False, "slow"))
    first, second = receiver[LONG_RUN.name]
    assert first.segments != second.segments


def test_both_sides_give_their_cache_back(ranks, ipc):
    """The rollout needs the memory that the allocators of both processes kept during the update."""
    for side in by_buckets(ranks, BucketedPlan((LONG_RUN,), ipc, "slow")):
        assert "empty_cache" in side[LONG_RUN.name][0].steps


def test_the_socket_file_is_removed(ranks):
    """verl names its socket after the job, so files that stay would pile up in /tmp."""
    _, receiver = by_buckets(ranks, BucketedPlan((LONG_RUN,), False, "slow"))
    sockets = [file for file in receiver[LONG_RUN.name][-1].leftovers if file.endswith(".sock")]
    expect(not sockets, "the socket file is not removed", socket_file_stays=True)


def test_only_the_last_bucket_says_that_it_is(ranks, ipc, subject):
    """A loader that needs the whole update learns when it has it."""
    _, receiver = by_buckets(ranks, BucketedPlan((LONG_RUN,), ipc, "slow"))
    for delivery in receiver[LONG_RUN.name]:
        flags = [is_last for _, is_last in delivery.buckets]
        if None in flags:
            raise subject.missing(features.LAST_BUCKET_FLAG)
        assert flags == [False] * (len(flags) - 1) + [True]


def test_weights_over_the_bucket_go_one_by_one_by_ipc(ranks, with_ipc):
    """Each weight that is larger than the bucket takes one exchange, with no empty bucket between two of them."""
    payload = PAYLOADS["over-a-bucket"]
    _, receiver = by_buckets(ranks, BucketedPlan((payload,), ipc=True))
    assert [tensors for tensors, _ in receiver[payload.name][0].buckets] == [1] * len(payload.weights)


def test_the_receiver_lets_go_of_the_bucket_first(ranks, with_ipc):
    """The sender frees its bucket only after the receiver has closed it. Else the device keeps that memory."""
    _, receiver = by_buckets(ranks, BucketedPlan((LONG_RUN,), True, "slow"))
    for delivery in receiver[LONG_RUN.name]:
        released = "released while the sender waits" in delivery.steps
        expect(released, "the sender ended before the receiver had released the bucket", released_first=released)


def test_clean_up_collects_handles_only_with_ipc(ranks, ipc):
    """Both sides call ipc_collect where the node has IPC. On a node without, that call would raise."""
    for side in by_buckets(ranks, BucketedPlan((LONG_RUN,), ipc, "slow")):
        called = "ipc_collect" in side[LONG_RUN.name][0].steps
        expect(called == ipc, f"ipc_collect was {'skipped with' if ipc else 'called without'} IPC", ipc_collect=called)


def test_a_loaders_error_is_not_lost(ranks, ipc):
    """What the loader raises comes out of the receiver as it is, and no error of the clean-up replaces it."""
    with pytest.raises(RankError, match="rank 1 raised ValueError: the model has no such weight"):
        ranks.run([bucketed.send, bucketed.load_and_fail], BucketedPlan((LONG_RUN,), ipc), devices=1, seconds=SECONDS)


@pytest.mark.parametrize("failing", [0, 1], ids=["sender", "receiver"])
def test_a_failure_on_one_side_ends_the_other(ranks, failing):
    """When one side raises, the other does not wait for it for ever."""
    endings = ranks.run(bucketed.outlive_a_peer, failing, count=2, devices=1, seconds=SECONDS)
    assert endings[failing] == "raised", "the side that should have failed did not"
    peer = endings[1 - failing]
    expect(peer != "waits", "verl waits without a time limit for a peer that has failed", peer=peer)


@pytest.mark.parametrize("one_address", [True, False], ids=["verls-address", "new-addresses"])
def test_an_update_does_not_go_to_the_last_ones_socket(ranks, one_address):
    """Two updates in a row arrive though the first one's socket is slow to close. verl gives both the same address."""
    programs = [bucketed.send_twice, bucketed.receive_with_late_close]
    assert_delivered(ranks.run(programs, one_address, devices=1, seconds=SECONDS), LONG_RUN)

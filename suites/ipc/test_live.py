"""IPC on this very node. The vendor's sources disagree on A5, so only these checks, on hardware, can settle it."""

import pytest

from ascend_hil.checks import Cause, Excuse, NotApplicable, RankModule, expect
from ascend_hil.node.versions import ipc_expected

pytestmark = pytest.mark.level("quick")
verl = RankModule("suites.ipc.questions")
sharing = RankModule("suites.ipc.sharing")


def test_answer_for_this_node(node, ranks):
    """verl detects the NPU platform by itself, and its answer follows from the probed generation and versions."""
    [answer] = ranks.run(verl.chosen, shared=True)
    expect(
        answer is ipc_expected(node.generation, node.driver_version, node.cann_version),
        f"verl answers {'IPC' if answer else 'no IPC'} on {node.generation.upper()}, "
        f"with driver {node.driver_version} and CANN {node.cann_version}",
        ipc=answer,
    )


def test_ipc_works_where_verl_says_so(node, ranks):
    """A second process opens a device tensor's handle, and each process sees what the other writes."""
    if ranks.run(verl.chosen, shared=True) != [True]:
        # Only the node's own versions are an excuse. If verl is wrong about them, the check above fails.
        lacks_ipc = not ipc_expected(node.generation, node.driver_version, node.cann_version)
        excuse = Excuse(Cause.NODE_LACKS_FEATURE, feature="ipc") if lacks_ipc else None
        raise NotApplicable("verl answers that this node has no IPC", "Its weights go through shared memory.", excuse)
    first, second = list(range(1, 1025)), list(range(5001, 6025))

    owner_saw, guest_saw = ranks.run([sharing.own, sharing.open_and_negate], first, second, devices=1)

    assert guest_saw[0] == first, "the opened tensor does not hold the owner's values"
    assert guest_saw[1] == second, "the owner's later write does not reach the other process"
    assert owner_saw == [-value for value in second], "the other process's write does not reach the owner"

"""How verl's processes find their device. Each check comes from a public bug report."""

import pytest

from ascend_hil.checks import RankModule, expect, features

programs = RankModule("suites.runtime.programs")
workers = RankModule("suites.runtime.verl_workers")
deviceless = RankModule("suites.runtime.verl_actor")


@pytest.fixture
def actor(ranks):
    """What verl chooses when it is imported with an empty mask, as in a Ray actor that holds no NPU."""
    return ranks.run(deviceless.choices, shared=True)[0].value


@pytest.mark.devices(2)
@pytest.mark.parametrize("mask", ["0,1", "4,5"], ids=["from_0", "from_4"])
def test_a_worker_takes_its_devices_position_in_the_mask(ranks, mask):
    """When Ray leaves the mask alone, it assigns ids from that mask, while torch numbers the same devices from 0.

    https://github.com/verl-project/verl/pull/7507
    """
    assigned = mask.split(",")[1]
    for requested, outcome in ranks.run(workers.device_of_worker, mask, assigned, count=2):
        outcome.require_judged()
        found = outcome.error or outcome.returned
        message = f"Ray's id {assigned} under mask {mask} is npu:1, and verl asked for {requested} and got {found}"
        expect(outcome.returned == 1, message, requested=requested, raised=outcome.error is not None)


def test_an_actor_without_a_device_still_chooses_npu(actor, subject):
    """Its warning that the platform is "registered but not available" does not mean a fallback.

    https://github.com/verl-project/verl/issues/6741
    """
    if actor.device_type is None:
        raise subject.missing(features.PLATFORMS)
    assert actor.device_type == "npu"


def test_a_pool_split_by_an_actor_without_a_device_requests_npus(actor):
    """A request for GPUs would never be scheduled.

    https://github.com/verl-project/verl/pull/5824
    """
    requested = sorted(actor.resources.value)
    expect(requested == ["CPU", "NPU"], f"the split pool requests {requested}", resources=requested)


@pytest.mark.level("full")
def test_importing_verl_leaves_forking_safe(ranks):
    """An import that initialised the device would break every launcher and data loader that forks after it.

    https://github.com/vllm-project/vllm-ascend/issues/4502
    """
    (child,) = ranks.run(programs.fork_after_importing_verl)
    assert child.value == 2.0

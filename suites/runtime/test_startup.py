"""Counting, naming and initialising devices. Source: Ascend/pytorch, torch_npu/npu/__init__.py."""

import pytest

from ascend_hil.checks import RankModule, traits_of
from ascend_hil.node.mask import visible_logical_ids

programs = RankModule("suites.runtime.programs")

MASKS = {
    "empty": "",
    "one": "0",
    "ascending": "0,1",
    "gaps": "1,3",
    "last_out_of_range": "0,1,64",
    "only_out_of_range": "64",
    "negative": "-1",
    "space": "0, 1,2",
    "range": "0-3",
    "trailing_comma": "0,",
    "descending": "1,0",  # https://github.com/gpustack/gpustack/issues/2527
    "repeated": "0,1,1",
}


@pytest.fixture
def start_up(ranks):
    return ranks.run(programs.start_up, [None, *MASKS.values()], shared=True)[0]


def test_torch_counts_the_chips_that_npu_smi_lists(start_up, node):
    """Without a mask, torch sees one device for each chip: two for each A3 card."""
    assert start_up["counts"][None].value == len(node.devices)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_a_mask_leaves_the_devices_that_doctor_predicts(start_up, node, mask):
    """ASCEND_RT_VISIBLE_DEVICES is cut short at its first bad entry, and hides everything unless it ascends."""
    assert start_up["counts"][mask].value == len(visible_logical_ids(mask, len(node.devices)))


def test_the_count_is_fixed_at_initialisation(start_up, measure):
    """A mask that is set after initialisation changes nothing."""
    under_own_mask, under_empty_mask = start_up["counts_once_initialised"]
    assert under_own_mask == 1
    measure.as_simulated("count under an empty mask, once initialised", under_empty_mask, 1)


def test_the_runtimes_first_call_fixes_the_mask_for_every_fork(start_up, measure):
    """Naming a chip enters CANN's runtime, which then ignores a fork's own mask. So no fork server may do that."""
    before, after = (start_up[f"runtime_count_in_a_fork_{moment}"].value for moment in ("before", "after"))
    measure.as_simulated("devices of a fork with an empty mask, before the chip is named", before, 0)
    measure.as_simulated("devices of a fork with an empty mask, after the chip is named", after, 1)


def test_an_empty_mask_means_no_device_and_no_name(start_up, measure):
    """A process that holds no device is told so, and cannot ask for the current device's name."""
    assert start_up["available_without_device"].value is False
    measure.observe("get_device_name() with no device", start_up["name_without_device"].refusal)


def test_the_name_and_soc_version_are_the_generations(start_up, node, generation):
    """The name is the same with and without an index, and torch_npu numbers the chip within its generation."""
    assert start_up["name"].value == start_up["name_by_index"].value == node.soc_name
    assert start_up["soc_version"].value in traits_of(generation).soc_versions


def test_an_index_past_the_count_is_refused(start_up, measure):
    """Visible devices are renumbered from 0, so any other index is invalid."""
    start_up["name_past_the_count"].require_refusal(measure, "get_device_name", "AssertionError: Invalid device id")
    start_up["index_past_the_count"].require_refusal(measure, "set_device", "107001")


def test_counting_naming_by_index_and_seeding_leave_forking_safe(start_up, measure):
    """None of these initialises the device, so a child that is forked afterwards can use it."""
    measure.as_simulated("initialised by counting, naming and seeding", start_up["initialised_by_questions"], False)
    child = start_up["fork_before"]
    measure.as_simulated("a kernel in a fork", str(child), "accepted")
    assert child.error or child.value == 2.0


def test_asking_for_the_current_name_makes_forking_unsafe(start_up, measure):
    """get_device_name() initialises the device, and a child that is forked afterwards is told to use spawn.

    https://github.com/vllm-project/vllm-ascend/issues/4502
    """
    measure.as_simulated("initialised by get_device_name()", start_up["initialised_by_name"], True)
    child, words = start_up["fork_after"], "Cannot re-initialize NPU in forked subprocess"
    if not child.is_refused_as_simulated(measure, "a kernel in a fork", words):
        assert child.value == 2.0

"""Counting, naming and initialising devices. Source: Ascend/pytorch, torch_npu/npu/__init__.py."""

import pytest

from ascend_hil.node.generations import traits_of
from ascend_hil.node.mask import visible_logical_ids
from ascend_hil.ranks.program import RankModule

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


def test_the_count_is_fixed_at_initialisation(start_up):
    """A mask that is set after initialisation changes nothing."""
    assert start_up["counts_once_initialised"] == [1, 1]


def test_an_empty_mask_means_no_device_and_no_name(start_up, measure):
    """A process that holds no device is told so, and cannot ask for the current device's name."""
    assert start_up["available_without_device"].value is False
    measure.observe("get_device_name() with no device", start_up["name_without_device"].refusal)


def test_the_name_and_soc_version_are_the_generations(start_up, node, generation):
    """The name is the same with and without an index, and torch_npu numbers the chip within its generation."""
    assert start_up["name"].value == start_up["name_by_index"].value == node.soc_name
    assert start_up["soc_version"].value in traits_of(generation).soc_versions


def test_an_index_past_the_count_is_refused(start_up):
    """Visible devices are renumbered from 0, so any other index is invalid."""
    assert start_up["name_past_the_count"].refusal.startswith("AssertionError: Invalid device id")
    assert "107001" in start_up["index_past_the_count"].refusal


def test_counting_naming_by_index_and_seeding_leave_forking_safe(start_up):
    """None of these initialises the device, so a child that is forked afterwards can use it."""
    assert not start_up["initialised_by_questions"]
    assert start_up["fork_before"].value == 2.0


def test_asking_for_the_current_name_makes_forking_unsafe(start_up):
    """get_device_name() initialises the device, and a child that is forked afterwards is told to use spawn.

    https://github.com/vllm-project/vllm-ascend/issues/4502
    """
    assert start_up["initialised_by_name"]
    assert "Cannot re-initialize NPU in forked subprocess" in start_up["fork_after"].refusal

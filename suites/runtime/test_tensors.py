"""Tensors on one device: dtypes, copies, random numbers and memory. The cases are in tensor_cases.py."""

import pytest

MIB = 1 << 20
ALLOCATOR_ROUNDING = 2 * MIB


@pytest.mark.level("quick")
@pytest.mark.explains("ipc/*", "runtime/*", "fsdp/*", "megatron/*", "transfer/*", "cluster/*")
def test_the_device_computes_and_differentiates(device):
    """A product and its gradient are right, and stay on the device."""
    assert device["arithmetic"].value == ("npu:0", [1.0, 4.0, 9.0], [2.0, 4.0, 6.0])


def test_host_and_device_tensors_do_not_mix(device, measure):
    """A host tensor is refused as an operand, unless it is a scalar or an index."""
    mixed = device["host_and_device_added"]
    if not mixed.is_refused_as_simulated(measure, "adding a host tensor", "same device"):
        assert mixed.value == [2.0, 2.0]
    assert device["host_scalar_and_index"].value == [6.0, 2.0]


def test_moving_a_tensor_copies_it(device):
    """Host and device memory are apart: a write to one side never shows on the other."""
    assert device["copies_after_writes"].value == ([0.0, 0.0], [1.0, 1.0])


def test_a_cast_to_float64_gives_float32(device, measure):
    """No generation has double precision, and torch_npu narrows the cast without an error."""
    measure.as_simulated("a cast to float64", device["float64_cast"].value, "torch.float32")


def test_bfloat16_rounds_ties_to_even(device):
    """Weights that are cast on the device equal those cast on the host."""
    assert device["bfloat16_rounding"].value == (True, [1.0, 1 + 2**-6])


def test_a_float8_cast_is_refused_or_right(device, measure):
    """float8 is announced for A5 only, and no source says how the others refuse it. It must never be wrong."""
    cast = device["float8_round_trip"]
    measure.observe("cast to float8_e4m3fn", cast)
    assert cast.declined or cast.value == [0.5, 1.125, -448.0]


def test_autocast_lowers_products_and_widens_softmax(device, measure):
    """Mixed precision follows the same rules as on CUDA."""
    lowered, wide = "torch.bfloat16", "torch.float32"
    dtypes = device["autocast_dtypes"].value
    assert dtypes["linear"] == lowered
    for operator, dtype in {"softmax": wide, "add": lowered, "addcmul": wide}.items():
        measure.as_simulated(f"{operator} under autocast", dtypes[operator], dtype)


def test_histc_counts_integer_expert_ids(device):
    """verl counts each expert's tokens this way, which the CPU's kernel would refuse."""
    assert device["expert_counts"].value == [1, 1, 0, 2]


@pytest.mark.level("quick")
def test_a_non_blocking_copy_is_complete_after_synchronize(device, measure):
    """Before synchronize the host may see anything, so that is only recorded."""
    before, after = device["download_before_and_after_synchronize"].value
    measure.observe("complete before synchronize", before)
    assert after


def test_an_event_waits_for_the_copies_before_it(device):
    """Synchronising on an event of a side stream completes that stream's copy."""
    assert device["download_after_event"].value == [1.0]


def test_copies_and_kernels_keep_their_order(device):
    """A kernel sees the upload before it, and a download does not see the kernel after it."""
    assert device["upload_change_download_change"].value == ([2.0], [3.0])


def test_storage_can_be_freed_and_refilled_under_its_views(device):
    """FSDP resizes a parameter's storage to nothing and back, and its views must follow."""
    freed, view = device["storage_freed_and_refilled"].value
    assert freed >= 4 * MIB
    assert view == [7.0, 7.0]


def test_a_parameter_can_be_offloaded_in_place(device):
    """Assigning to `.data` moves a parameter between device and host, as verl's offloading does."""
    assert device["parameter_offloaded_and_back"].value == ["cpu", "npu", [1.0, 2.0]]


def test_a_saved_tensor_loads_onto_the_device(device):
    """A checkpoint remembers where its tensors were."""
    assert device["saved_and_loaded"].value == ("npu", [1.0, 2.0])


def test_a_seed_fixes_the_draws(device):
    """torch.manual_seed reaches the device's generator, for plain draws and for dropout."""
    first, again, other = device["draws_by_seed"].value
    assert first == again
    assert all(ours != theirs for ours, theirs in zip(first, other, strict=True))


def test_a_restored_state_repeats_the_draws(device):
    """Resuming from a checkpoint and recomputing activations both rely on this."""
    first, second, restored = device["draws_around_a_restored_state"].value
    assert first == restored != second


def test_device_draws_leave_the_host_generator_alone(device):
    """Otherwise dropout would change the order of the data."""
    assert not device["host_generator_moved_by_device_draws"].value


def test_memory_is_counted_while_it_is_held(device, measure):
    """Allocated memory rises by a tensor's size and falls again, and the peak remembers it."""
    change = device["memory_around_64_mib"].value
    assert change["after"] < 64 * MIB <= change["held"] <= change["peak"]
    measure.at_most_as_simulated(
        "allocated beyond the size", change["held"] - 64 * MIB, ALLOCATOR_ROUNDING, unit="bytes"
    )
    measure.as_simulated("bytes at the peak", change["peak"], change["held"])
    measure.as_simulated("bytes left afterwards", change["after"], 0)
    reserved = change["reserved"]
    measure.as_simulated("bytes reserved", reserved, "at least those allocated", agrees=reserved >= change["held"])


def test_capacity_is_within_what_npu_smi_reports(device, node, measure):
    """The runtime may keep some memory back, so its share of the total is only recorded."""
    free, total = device["free_and_total"].value
    listed = max(chip.memory_total_mb or 0 for chip in node.devices) * MIB
    assert 0 < free <= total
    measure.as_simulated(
        "free and total bytes", (free, total), f"a total up to {listed}", agrees=free < total <= listed
    )
    if listed:
        measure.record("share of npu-smi's total", total / listed)


def test_running_out_of_memory_raises_and_leaves_the_device_usable(device, measure):
    """An allocation past the process's limit fails in torch_npu's words, and the next one works."""
    device["allocation_past_the_limit"].require_refusal(measure, "allocating", "NPU out of memory. Tried to allocate")
    assert device["sum_after_out_of_memory"].value == MIB

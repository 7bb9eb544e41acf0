"""What options promise about memory and precision. A broken promise changes no result of a small model."""

import pytest

from ascend_hil.checks import expect, require_release
from ascend_hil.subjects.features import GRADIENT_DTYPE
from ascend_hil.training.cases import megatron

programs = megatron.programs.of("suites.megatron.programs")

_OFFLOADED = megatron.case_of("moe 1step 2rows offload")
_ONE_ROW = megatron.case_of("dense no_linear_attention 1step micro1 forward_only")
_SHORTER, _LONGER = 4096, 8192  # tokens; a mask of the shorter row is as large as a workspace
_OPTIM = "actor_rollout_ref.actor.optim"
_BF16_GRADIENTS = f"published_optimizer {_OPTIM}.use_precision_aware_optimizer=True {_OPTIM}.main_grads_dtype=bf16"


def _measure_memory_held(trial):
    (held,) = trial.run(trial.programs.memory_between_calls)
    for moment, size in held.items():
        share = size / (4 * trial.spec.model.parameters)
        trial.measure.at_most_as_simulated(f"memory held {moment}", share, 0.1, unit="models")


def test_offloaded_model_and_optimizer_leave_the_device(trial_of):
    """Between calls, weights, gradients and Adam's moments take no memory on the device."""
    _measure_memory_held(trial_of(_OFFLOADED))


def test_offloaded_reference_policy_leaves_the_device(trial_of):
    """From the start, and after each forward pass."""
    _measure_memory_held(trial_of(megatron.case_of("moe 1step 2rows offload forward_only")))


def test_long_row_needs_no_more_than_its_boolean_masks(trial_of, measure):
    """verl builds a padded row's attention mask from four arrays at most, with one byte for each pair of tokens."""
    # The allocator also counts each operator's workspace, 16 MiB for `tril` on A5, so only the growth is verl's.
    ((shorter, longer),) = trial_of(_ONE_ROW).run(programs.peaks_before_the_model, (_SHORTER, _LONGER))
    assert longer > shorter, f"the allocator's peak does not grow with the row: {shorter} and {longer} bytes"
    growth = (longer - shorter) / (_LONGER**2 - _SHORTER**2)
    measure.at_most_as_simulated("peak memory", growth, 4.5, unit="bytes for each further pair of tokens")


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        pytest.param(megatron.case_of("dense bf16"), "float32", id="default"),
        pytest.param(megatron.case_of(f"dense bf16 {_BF16_GRADIENTS}"), "bfloat16", id="asked-for-bf16"),
    ],
)
def test_gradients_of_bf16_weights_are_summed_as_configured(case, dtype, trial_of, subject):
    """They are accumulated and reduced in fp32, unless the precision-aware optimizer is told to take bf16."""
    if dtype != "float32":
        require_release(GRADIENT_DTYPE, subject.get("verl"))
    found = trial_of(case).run(programs.describe_engine)[0]["gradients_in"]
    expect(found == [dtype], f"gradients are summed in {found}, and not in {dtype}", gradients_in=found)

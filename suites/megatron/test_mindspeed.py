"""MindSpeed's own part: its delta rule, and the options that it must be told."""

import pytest

from ascend_hil.checks import expect
from ascend_hil.training import limits
from ascend_hil.training.cases import megatron

programs = megatron.programs.of("suites.megatron.programs")
delta_rule = megatron.programs.of("suites.megatron.delta_rule")

_KERNEL_LIMIT = 2 * limits.ROUNDING["bf16"]
_FORWARD = "1step rows:70,22,37,13 forward_only"
_DENSE = f"dense untied bf16 real_heads {_FORWARD}"
_STOCK_ATTENTION = megatron.case_of(f"moe {_FORWARD} stock_attention")
_STOCK_PERMUTE = megatron.case_of(f"moe {_FORWARD} stock_permute")
_TWO_RANKS = megatron.case_of(f"{_DENSE} dp2")


@megatron.each_case(f"padded | {_DENSE}", f"packed | {_DENSE}")
def test_delta_rule_kernel_follows_the_recurrence(case, trial_of, measure):
    """In bf16, the engine's delta rule gives the output and gradients of the paper's recurrence in float64."""
    ((supplier, errors, from_known_error),) = trial_of(case).run(delta_rule.errors)
    measure.observe("delta rule", supplier)
    for name, error in errors.items():
        measure.at_most(f"relative error of the {name}", error, _KERNEL_LIMIT, quantity=name)
    if measure.over_limit() and from_known_error:
        with measure.against_known_error() as known:
            for name, error in from_known_error.items():
                known.at_most(f"relative error of the {name}", error, _KERNEL_LIMIT)


def test_attention_needs_no_option(trial_of):
    """verl turns flash attention on by default, so a job without `use_flash_attn` gives the right log-probs."""
    trial_of(_STOCK_ATTENTION).train_and_compare().everything()


def test_experts_need_no_option(trial_of):
    """A MoE job that leaves `moe_permute_fusion` to the bridge gives the right log-probs."""
    trial_of(_STOCK_PERMUTE).train_and_compare().everything()


@pytest.mark.devices(2)
def test_float64_all_reduce_is_never_silently_skipped(trial_of, measure):
    """HCCL cannot reduce float64. With MindSpeed loaded, such a call gives the sum or raises."""
    for outcome in trial_of(_TWO_RANKS).run(programs.sum_in_float64):
        measure.observe("float64 all_reduce", outcome)
        if not outcome.declined:
            expect(outcome.value == 2, f"the sum of 1 and 1 in float64 is {outcome.value}", total=outcome.value)

"""MindSpeed's own part: its delta rule, and the options that it must be told."""

import pytest

from ascend_hil.checks import Program, expect
from ascend_hil.training import limits
from suites.megatron.cases import programs
from suites.megatron.words import case_of, cases

_FORWARD = "1step rows:70,22,37,13 forward_only"
_DENSE = f"dense untied bf16 real_heads {_FORWARD}"
_STOCK_ATTENTION = case_of(f"moe {_FORWARD} stock_attention")
_STOCK_PERMUTE = case_of(f"moe {_FORWARD} stock_permute")
_TWO_RANKS = case_of(f"{_DENSE} dp2")


def _kernel_program(name):
    return Program("suites.megatron.kernels", name, programs.train.imports)


@pytest.mark.parametrize("case", cases(f"padded | {_DENSE}", f"packed | {_DENSE}"))
def test_delta_rule_kernel_follows_the_recurrence(case, trial_of, measure):
    """In bf16, the engine's delta rule gives the output and gradients of the paper's recurrence in float64."""
    ((supplier, errors),) = trial_of(case).run(_kernel_program("delta_rule_errors"))
    measure.observe("delta rule", supplier)
    for name, error in errors.items():
        measure.at_most(f"relative error of the {name}", error, 2 * limits.ROUNDING["bf16"], quantity=name)


def test_attention_needs_no_option(trial_of):
    """verl turns flash attention on by default, so a job without `use_flash_attn` gives the right log-probs."""
    trial = trial_of(_STOCK_ATTENTION)
    trial.against_reference(trial.run(programs.train)).everything()


def test_experts_need_no_option(trial_of):
    """A MoE job that leaves `moe_permute_fusion` to the bridge gives the right log-probs."""
    trial = trial_of(_STOCK_PERMUTE)
    trial.against_reference(trial.run(programs.train)).everything()


@pytest.mark.devices(2)
def test_float64_all_reduce_is_never_silently_skipped(trial_of, measure):
    """HCCL cannot reduce float64. With MindSpeed loaded, such a call gives the sum or raises."""
    for outcome in trial_of(_TWO_RANKS).run(_kernel_program("sum_in_float64")):
        measure.observe("float64 all_reduce", outcome)
        if not outcome.declined:
            expect(outcome.value == 2, f"the sum of 1 and 1 in float64 is {outcome.value}", total=outcome.value)

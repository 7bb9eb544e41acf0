"""MindSpeed's own part: its delta rule, and the options that it must be told."""

import pytest

from ascend_hil.evidence import expect
from ascend_hil.ranks import Program
from suites.megatron import setups
from suites.megatron.cases import launch, programs, recipe_for, train
from suites.megatron.setups import Setup
from suites.training import limits
from suites.training.compare import compare
from suites.training.models import REAL_LINEAR_HEAD, Tiny
from suites.training.reference import reference_for

_FORWARD = {"steps": 1, "trains": False, "lengths": (70, 22, 37, 13)}
_DENSE = recipe_for(Tiny(layers=2, attention_interval=2, linear_head=REAL_LINEAR_HEAD), precision="bf16", **_FORWARD)
_MOE = recipe_for(Tiny(experts=4, layers=2, attention_interval=2), **_FORWARD)


def _kernel_program(name):
    return Program("suites.megatron.kernels", name, programs.train.imports)


@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
def test_delta_rule_kernel_follows_the_recurrence(packed, ranks, measure):
    """In bf16, the engine's delta rule gives the output and gradients of the paper's recurrence in float64."""
    program = _kernel_program("delta_rule_errors")
    ((supplier, errors),) = launch(ranks, program, _DENSE, Setup(packed=packed))
    measure.observe("delta rule", supplier)
    for name, error in errors.items():
        measure.at_most(f"relative error of the {name}", error, 2 * limits.ROUNDING["bf16"], quantity=name)


def test_attention_needs_no_option(ranks, subject, measure):
    """verl turns flash attention on by default, so a job without `use_flash_attn` gives the right log-probs."""
    traces = train(ranks, _MOE, Setup(left_out=("use_flash_attn",)))
    compare(measure, traces, reference_for(_MOE, ranks, subject))


def test_experts_need_no_option(ranks, subject, measure):
    """A MoE job that leaves `moe_permute_fusion` to the bridge gives the right log-probs."""
    traces = train(ranks, _MOE, Setup(left_out=("moe_permute_fusion",)))
    compare(measure, traces, reference_for(_MOE, ranks, subject))


@pytest.mark.devices(2)
def test_float64_all_reduce_is_never_silently_skipped(ranks, measure):
    """HCCL cannot reduce float64. With MindSpeed loaded, such a call gives the sum or raises."""
    for outcome in launch(ranks, _kernel_program("sum_in_float64"), _DENSE, Setup(setups.DP2)):
        measure.observe("float64 all_reduce", outcome)
        if not outcome.declined:
            expect(outcome.value == 2, f"the sum of 1 and 1 in float64 is {outcome.value}", total=outcome.value)

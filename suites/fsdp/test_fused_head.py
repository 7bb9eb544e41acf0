"""`use_fused_kernels` computes log-probs straight from the output layer's weight, and never calls that layer."""

from dataclasses import replace

import pytest

from ascend_hil.training import limits
from ascend_hil.training.cases import fsdp

programs = fsdp.programs.of("suites.fsdp.programs")

_HEAD = "lm_head.weight"
_ONE_STEP = "1step 4rows unclipped"  # so that a wrong gradient spreads to no other tensor
_UNTIED = fsdp.cases(f"dense untied fsdp2 2ranks padded sdpa fused sft | {_ONE_STEP}")


@pytest.mark.parametrize(
    "case",
    [
        *_UNTIED,
        *fsdp.cases(
            f"dense untied fsdp1 2ranks padded sdpa fused sft | {_ONE_STEP}",
            f"dense untied fsdp2 2ranks micro1 packed flash fused ppo | {_ONE_STEP}",
            f"dense untied fsdp2 2ranks micro1 packed flash fused sft bf16 late_sync | {_ONE_STEP}",
            level="full",
        ),
    ],
)
def test_untied_head_gets_the_gradient_of_all_ranks(case, trial, measure):
    """The gradient of an output layer with a weight of its own counts every rank's sequences."""
    trial.spec = case.tiny_spec  # a checkpoint of yours may be tied
    comparison = replace(trial.train_and_compare(shared=True), tensors=lambda name: name == _HEAD)
    comparison.gradients(0)
    if measure.over_limit():
        with comparison.against_known_error(trial.reference_with_error("own-head-gradient")) as known:
            known.gradients(0)


@pytest.mark.parametrize("case", _UNTIED)
def test_untied_head_leaves_every_other_tensor_right(case, trial):
    """With such a head, log-probs and all other gradients and weights are those of plain transformers."""
    trial.spec = case.tiny_spec
    comparison = trial.train_and_compare(shared=True)
    comparison = replace(comparison, tensors=lambda name: name != _HEAD)
    comparison.tokens(0)
    comparison.gradients(0)
    comparison.weights(0)


def test_fused_head_takes_hidden_states_in_any_layout(ranks, measure):
    """Hidden states that are not contiguous, and span several chunks, get plain torch's values and gradients."""
    (errors,) = ranks.run(programs.fused_head_errors)
    for name, error in errors.items():
        measure.at_most(f"relative error of the {name}", error, limits.GRADIENTS.fp32)

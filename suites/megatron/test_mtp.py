"""The head for multi-token prediction. With MTP off, the `published` training cases show that it is left out."""

from dataclasses import replace

import pytest

from ascend_hil.checks import expect
from ascend_hil.training.cases import megatron
from ascend_hil.training.reference import reference_for

_OUTPUT_LAYER = "lm_head.weight"
# One micro-batch, because Megatron takes the mean of each. No clipping, so that a wrong gradient spreads nowhere.
_JOB = "untied published micro4 1step 4rows unclipped"
_TRAINED = megatron.cases(f"moe mtp_trained | {_JOB}", f"dense tp2 mtp_detached | {_JOB} recompute")


def _compared(trial):
    traces = trial.run(trial.programs.train, shared=True)
    exported = sum(name.startswith("mtp.") for name in traces[0].initial)
    expect(exported > 0, "MTP is enabled, and the export has no tensor of its head", mtp_tensors=exported)
    return trial.against_reference(traces)


@megatron.each_case(full=["moe ep2 mtp_loaded | published ppo 4rows"])
def test_head_that_is_only_loaded_changes_no_training(case, trial_of):
    """With `mtp.enable` alone the head is loaded and exported, and gets no gradient."""
    _compared(trial_of(case)).everything()


@pytest.mark.parametrize("case", _TRAINED)
def test_head_learns_the_token_after_the_next(case, trial_of):
    """Its loss trains the head, and the model too unless `detach_encoder` is on. Log-probs stay as they are."""
    comparison = replace(_compared(trial_of(case)), tensors=lambda name: name != _OUTPUT_LAYER)
    comparison.loaded_weights()
    comparison.tokens(0)
    comparison.gradients(0)
    comparison.weights(0)


@pytest.mark.parametrize("case", _TRAINED)
def test_output_layer_follows_detach_encoder(case, trial_of, ranks, subject, measure):
    """The head's loss reaches the output layer, which it shares with the policy, only if `detach_encoder` is off."""
    trial = trial_of(case)
    comparison = replace(_compared(trial), tensors=lambda name: name == _OUTPUT_LAYER)
    comparison.gradients(0)
    if measure.over_limit():
        attached = replace(trial.spec, mtp=replace(trial.spec.mtp, detached=False))
        with comparison.against_known_error(reference_for(attached, ranks, subject)) as known:
            known.gradients(0)

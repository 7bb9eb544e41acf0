"""Each open defect has a narrow check, and a passing one that compares everything else of the same launch."""

from dataclasses import replace

import pytest

from ascend_hil.checks import expect
from ascend_hil.training.cases import megatron
from ascend_hil.training.reference import reference_with_error
from ascend_hil.training.trace import ENTROPY, LOSS, StepTrace, Trace

programs = megatron.programs.of("suites.megatron.programs")

# One step without clipping, so that a wrong gradient spreads to no other tensor.
_WITHOUT_SP = megatron.case_of("dense 4layers tp2 without_sp 1step 4rows unclipped")
_EXPERTS_ON_EVERY_RANK = megatron.case_of("moe 4layers tp2 1step 4rows unclipped")
_STOCK_BETAS = megatron.case_of("dense 4layers stock_betas")
_CHUNKED_FORWARD = megatron.case_of("dense 4layers 1step 2rows chunked_entropy forward_only sft")
_CHUNKED_TRAINING = megatron.case_of("dense 4layers 1step 2rows chunked_entropy ppo")
_PLAIN_OPTIMIZER = megatron.case_of("dense 4layers 2rows plain_optimizer")
_STOCK_MERGER = megatron.case_of("dense 4layers pictures 1step rows:81,44 forward_only stock_merger")
_PACKED_EQUAL = megatron.case_of("dense 4layers packed 1step rows:37,37 forward_only sft")
_PACKED_UNEQUAL = megatron.case_of("dense 4layers packed 1step 2rows forward_only sft")
_BUCKETED = megatron.case_of("dense 4layers packed bucketed 1step 2rows forward_only sft")


def _is_out_norm(name):
    return name.endswith("linear_attn.norm.weight")


def _is_expert(name):
    return ".mlp.experts." in name


@pytest.fixture
def compared(trial_of):
    def comparison(case, tensors=lambda name: True):
        return replace(trial_of(case).train_and_compare(shared=True), tensors=tensors)

    return comparison


def _first_gradients(comparison):
    comparison.gradients(0)
    if comparison.measure.over_limit():  # then only the sum over the ranks may be missing
        of_ranks = [trace.steps[0].gradients for trace in comparison.traces]
        summed = StepTrace(gradients={name: sum(each[name] for each in of_ranks) for name in of_ranks[0]})
        with comparison.against_known_error(comparison.reference, [Trace(steps={0: summed})]) as known:
            known.gradients(0)


def _first_step_without_the_gradient_norm(comparison):
    comparison.loaded_weights()
    comparison.tokens(0)
    comparison.tokens(0, ENTROPY)
    comparison.scalar(0, LOSS)
    comparison.gradients(0)
    comparison.weights(0)


@pytest.mark.devices(2)
def test_tp_without_sp_sums_the_out_norm_gradient(compared):
    """Under TP without sequence parallelism, the gradient of GatedDeltaNet's output norm counts every rank's heads."""
    _first_gradients(compared(_WITHOUT_SP, _is_out_norm))


@pytest.mark.devices(2)
def test_tp_without_sp_trains_every_other_tensor(compared):
    """Under TP without sequence parallelism, log-probs, loss and all other gradients and weights are right."""
    _first_step_without_the_gradient_norm(compared(_WITHOUT_SP, lambda name: not _is_out_norm(name)))


@pytest.mark.devices(2)
def test_tp_without_ep_sums_the_expert_gradients(compared):
    """At TP=2 with EP=1 and ETP=1, each expert's gradient counts the tokens of both ranks."""
    _first_gradients(compared(_EXPERTS_ON_EVERY_RANK, _is_expert))


@pytest.mark.devices(2)
def test_tp_without_ep_trains_every_other_tensor(compared):
    """At TP=2 with EP=1 and ETP=1, log-probs, loss and all other gradients and weights are right."""
    _first_step_without_the_gradient_norm(compared(_EXPERTS_ON_EVERY_RANK, lambda name: not _is_expert(name)))


def test_optimizer_takes_the_configured_betas(trial_of):
    """Adam runs with `optim.betas`. The training checks are its siblings: they give the betas as overrides."""
    trial = trial_of(_STOCK_BETAS)
    (found,) = trial.run(programs.describe_engine, shared=True)
    betas = [list(pair) for pair in found["betas"]]
    expect(betas == [list(trial.spec.optimizer.betas)], f"Adam runs with betas {found['betas'][0]}", betas=betas)


def test_entropy_in_chunks_is_right(compared):
    """With `entropy_from_logits_with_chunking`, a forward pass gives every token's entropy and log-prob."""
    compared(_CHUNKED_FORWARD).everything()


def test_entropy_in_chunks_can_be_trained_on(compared):
    """With `entropy_from_logits_with_chunking`, a loss with an entropy bonus gives the right gradients."""
    compared(_CHUNKED_TRAINING).everything()


def test_engine_works_without_the_distributed_optimizer(compared):
    """With `use_distributed_optimizer=False`, the engine trains and exports as it does with it."""
    compared(_PLAIN_OPTIMIZER).everything()


def test_image_merger_uses_the_exact_gelu(compared, ranks, subject, measure):
    """Log-probs after an image are those of transformers. The training checks with images correct the merger first."""
    spec, comparison = _STOCK_MERGER.tiny_spec, compared(_STOCK_MERGER)
    comparison.tokens(0)
    if measure.over_limit():
        with comparison.against_known_error(reference_with_error("tanh-merger", spec, ranks, subject)) as known:
            known.tokens(0)


@pytest.mark.parametrize("case", [_PACKED_EQUAL, _PACKED_UNEQUAL], ids=["equal", "unequal"])
def test_packing_keeps_the_padding_mask(case, compared):
    """Packed sequences give the log-probs that they give alone, also where they needed padding on the way."""
    compared(case).tokens(0)


@pytest.mark.level("full")
def test_packed_rows_can_be_padded_to_a_bucket(compared):
    """With `pad_to_length`, packed sequences still give the log-probs that they give alone."""
    compared(_BUCKETED).tokens(0)

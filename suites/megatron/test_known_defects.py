"""Each open defect has a narrow check, and a passing one that compares everything else of the same launch."""

import pytest

from ascend_hil.evidence import expect
from suites.megatron import setups
from suites.megatron.cases import programs, recipe_for, train
from suites.megatron.setups import Setup
from suites.training.compare import Comparison
from suites.training.models import DENSE, MOE
from suites.training.recipe import AdamW, Ppo
from suites.training.reference import reference_for, reference_with_error
from suites.training.trace import ENTROPY, LOSS

# One step without clipping, so that a wrong gradient spreads to no other tensor.
_CONTAINED = {"steps": 1, "lengths": (67, 9, 22, 13), "optimizer": AdamW(decays_vectors=False, clip=1e3)}
_WITHOUT_SP = recipe_for(DENSE, **_CONTAINED), Setup(setups.TP2_WITHOUT_SP)
_EXPERTS_ON_EVERY_RANK = recipe_for(MOE, **_CONTAINED), Setup(setups.TP2)
_CHUNKED = Setup(engine_options={"entropy_from_logits_with_chunking": True, "entropy_from_logits_chunk_size": 16})
_SHORT = (37, 13)


def _is_out_norm(name):
    return name.endswith("linear_attn.norm.weight")


def _is_expert(name):
    return ".mlp.experts." in name


@pytest.fixture
def compared(ranks, subject, measure):
    def comparison(recipe, setup, tensors=lambda name: True):
        traces = train(ranks, recipe, setup, shared=True)
        return Comparison(measure, traces, reference_for(recipe, ranks, subject), tensors)

    return comparison


def _first_gradients(comparison):
    comparison.gradients(0)
    if comparison.measure.over_limit():
        comparison.gradients_summed_over_ranks(0)


def _first_step_but_the_norm(comparison):
    comparison.loaded_weights()
    comparison.tokens(0)
    comparison.tokens(0, ENTROPY)
    comparison.scalar(0, LOSS)
    comparison.gradients(0)
    comparison.weights(0)


@pytest.mark.devices(2)
def test_tp_without_sp_sums_the_out_norm_gradient(compared):
    """Under TP without sequence parallelism, the gradient of GatedDeltaNet's output norm counts every rank's heads."""
    _first_gradients(compared(*_WITHOUT_SP, _is_out_norm))


@pytest.mark.devices(2)
def test_tp_without_sp_trains_every_other_tensor(compared):
    """Under TP without sequence parallelism, log-probs, loss and all other gradients and weights are right."""
    _first_step_but_the_norm(compared(*_WITHOUT_SP, lambda name: not _is_out_norm(name)))


@pytest.mark.devices(2)
def test_tp_without_ep_sums_the_expert_gradients(compared):
    """At TP=2 with EP=1 and ETP=1, each expert's gradient counts the tokens of both ranks."""
    _first_gradients(compared(*_EXPERTS_ON_EVERY_RANK, _is_expert))


@pytest.mark.devices(2)
def test_tp_without_ep_trains_every_other_tensor(compared):
    """At TP=2 with EP=1 and ETP=1, log-probs, loss and all other gradients and weights are right."""
    _first_step_but_the_norm(compared(*_EXPERTS_ON_EVERY_RANK, lambda name: not _is_expert(name)))


def test_optimizer_takes_the_configured_betas(ranks):
    """Adam runs with `optim.betas`. The training checks are its siblings: they give the betas as overrides."""
    recipe = recipe_for(DENSE)
    (found,) = ranks.run(programs.describe_engine, recipe, Setup(betas_as_overrides=False), shared=True)
    betas = [list(pair) for pair in found["betas"]]
    expect(betas == [list(recipe.optimizer.betas)], f"Adam runs with betas {found['betas'][0]}", betas=betas)


def test_entropy_in_chunks_is_right(compared):
    """With `entropy_from_logits_with_chunking`, a forward pass gives every token's entropy and log-prob."""
    compared(recipe_for(DENSE, steps=1, trains=False, lengths=_SHORT), _CHUNKED).everything()


def test_entropy_in_chunks_can_be_trained_on(compared):
    """With `entropy_from_logits_with_chunking`, a loss with an entropy bonus gives the right gradients."""
    compared(recipe_for(DENSE, steps=1, ppo=Ppo(), lengths=_SHORT), _CHUNKED).everything()


def test_engine_works_without_the_distributed_optimizer(compared):
    """With `use_distributed_optimizer=False`, the engine trains and exports as it does with it."""
    plain = Setup(engine_options={"use_distributed_optimizer": False})
    compared(recipe_for(DENSE, lengths=_SHORT), plain).everything()


def test_image_merger_uses_the_exact_gelu(compared, ranks, subject, measure):
    """Log-probs after an image are those of transformers. The training checks with images correct the merger first."""
    recipe = recipe_for(DENSE, pictures=True, steps=1, trains=False, lengths=(81, 44))
    comparison = compared(recipe, Setup(exact_merger_gelu=False))
    comparison.tokens(0)
    if measure.over_limit():
        comparison.log_probs_with_known_error(reference_with_error("tanh-merger", recipe, ranks, subject))


@pytest.mark.parametrize("lengths", [(37, 37), (37, 13)], ids=["equal", "unequal"])
def test_packing_keeps_the_padding_mask(lengths, compared):
    """Packed sequences give the log-probs that they give alone, also where they needed padding on the way."""
    compared(recipe_for(DENSE, steps=1, trains=False, lengths=lengths), Setup(packed=True)).tokens(0)


@pytest.mark.level("full")
def test_packed_rows_can_be_padded_to_a_bucket(compared):
    """With `pad_to_length`, packed sequences still give the log-probs that they give alone."""
    buckets = Setup(packed=True, engine_options={"pad_to_length": True, "pad_to_length_bucket": 32})
    compared(recipe_for(DENSE, steps=1, trains=False, lengths=_SHORT), buckets).tokens(0)

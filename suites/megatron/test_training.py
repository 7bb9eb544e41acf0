import dataclasses

import pytest

from suites.megatron import setups
from suites.megatron.cases import ADAM, COSINE, case, recipe_for, train, with_user_model
from suites.megatron.setups import PUBLISHED_FLAGS, PUBLISHED_OPTIMIZER, RECOMPUTE, Layout, Setup
from suites.training.compare import compare
from suites.training.models import DENSE, MOE, MOE_UNROUTED, REAL_LINEAR_HEAD, Tiny
from suites.training.recipe import Ppo
from suites.training.reference import reference_for

_SFT = recipe_for(DENSE)
_PPO = recipe_for(DENSE, ppo=Ppo(), temperatures=(0.7, 1.0, 1.3), optimizer=COSINE)
_WARMING_UP = recipe_for(Tiny(), steps=3, lengths=(67, 9, 22, 13), optimizer=dataclasses.replace(ADAM, warm_up_steps=2))
_IMAGES = recipe_for(DENSE, pictures=True, steps=1)
_MOE_SFT = recipe_for(MOE)
_MOE_IMAGES = recipe_for(MOE, pictures=True, steps=1)
_MOE_PPO = recipe_for(MOE, ppo=Ppo(mean="seq-mean-token-mean"), temperatures=(0.8,))
# Only bf16 goes through MindSpeed's delta rule and fused weight gradient.
_BF16 = recipe_for(dataclasses.replace(DENSE, linear_head=REAL_LINEAR_HEAD), precision="bf16")
_MOE_BF16 = recipe_for(dataclasses.replace(MOE_UNROUTED, linear_head=REAL_LINEAR_HEAD), precision="bf16")
_SHORT_BF16, _SHORT_MOE_BF16 = (
    dataclasses.replace(recipe, steps=1, lengths=(81, 22, 37, 13)) for recipe in (_BF16, _MOE_BF16)
)
# Two steps on one rank, with recompute, take minutes in triton's interpreter for each linear layer.
_SHALLOW_MOE_BF16 = recipe_for(dataclasses.replace(_MOE_BF16.model, layers=2, attention_interval=2), precision="bf16")

_PUBLISHED = Setup(setups.TP2_PP2_EP2, offload=True, transformer_options=PUBLISHED_FLAGS)

PADDED = [
    case("dense-one-rank", _SFT, Setup(micro_batch=4)),
    case("dense-one-rank-warm-up", _WARMING_UP, Setup(offload=True)),
    case("dense-one-rank-images", _IMAGES, Setup(micro_batch=4)),
    case("dense-dp2-ppo-dynamic-offload", _PPO, Setup(setups.DP2, token_budget=100, offload=True)),
    case("dense-tp2-ppo-recompute", _PPO, Setup(setups.TP2, micro_batch=4, transformer_options=RECOMPUTE)),
    case("dense-pp2", _SFT, Setup(setups.PP2, micro_batch=4)),
    case("dense-dp2-bf16", _BF16, Setup(setups.DP2, micro_batch=4, offload=True), "full"),
    case("dense-tp2-bf16", _SHORT_BF16, Setup(setups.TP2, micro_batch=4)),
    case("dense-one-rank-bf16-triton-l2norm", _SHORT_BF16, Setup(left_out=("use_naive_l2norm",)), "full"),
    case("moe-ep2-bf16", _SHORT_MOE_BF16, Setup(setups.EP2, micro_batch=1)),  # so that the fused gradient accumulates
    case("moe-one-rank-images", _MOE_IMAGES, Setup(micro_batch=8)),
    case("moe-one-rank", _MOE_SFT, Setup(micro_batch=4), "full"),
    case(
        "moe-ep2-ppo-published-flags", _MOE_PPO, Setup(setups.EP2, micro_batch=4, transformer_options=PUBLISHED_FLAGS)
    ),
    case("moe-tp2-etp2", _MOE_SFT, Setup(setups.TP2_ETP2, micro_batch=8)),
    case(
        "moe-tp2-ep2-bf16-published-optimizer",
        _MOE_BF16,
        dataclasses.replace(_PUBLISHED, layout=setups.TP2_EP2, micro_batch=8, optimizer_options=PUBLISHED_OPTIMIZER),
        "full",
    ),
    case(
        "moe-one-rank-bf16-published-recipe",
        _SHALLOW_MOE_BF16,
        dataclasses.replace(_PUBLISHED, layout=setups.ONE_RANK, micro_batch=8, optimizer_options=PUBLISHED_OPTIMIZER),
    ),
    case("dense-tp2-images", _IMAGES, Setup(setups.TP2), "full"),
    case("dense-pp2-virtual-stages", recipe_for(Tiny()), Setup(Layout(pp=2, virtual_stages=2)), "full"),
    case("dense-dp2-tp2-ppo", _PPO, Setup(Layout(dp=2, tp=2)), "full"),
    case("dense-dp2-pp2-ppo-dynamic", _PPO, Setup(Layout(dp=2, pp=2), token_budget=100), "full"),
    case("moe-dp2", _MOE_SFT, Setup(setups.DP2), "full"),
    case("moe-pp2-recompute", _MOE_SFT, Setup(setups.PP2, transformer_options=RECOMPUTE), "full"),
    case("moe-tp2-pp2-ep2-published-flags", _MOE_PPO, _PUBLISHED, "full"),
    case(
        "moe-tp2-pp2-ep2-bf16-published-recipe",
        _MOE_BF16,
        dataclasses.replace(_PUBLISHED, optimizer_options=PUBLISHED_OPTIMIZER),
        "full",
    ),
]

_PER_TOKEN_LOSS = {"calculate_per_token_loss": True}  # the bridge turns it on for context parallelism
_PACKED = [
    case(
        "dense-dp2-ppo-per-token-loss",
        _PPO,
        Setup(setups.DP2, packed=True, token_budget=100, transformer_options=_PER_TOKEN_LOSS),
    ),
    case("moe-tp2-ep2", _MOE_SFT, Setup(setups.TP2_EP2, packed=True, micro_batch=4)),
    case("dense-one-rank-images", _IMAGES, Setup(packed=True), "full"),
    case("dense-pp2", _SFT, Setup(setups.PP2, packed=True), "full"),
]


@pytest.mark.parametrize(("recipe", "setup"), PADDED)
def test_padded_training_matches_plain_transformers(recipe, setup, ranks, model, subject, measure):
    """At each step, every token's log-prob, the loss, every gradient and every weight are plain transformers'."""
    recipe = with_user_model(model, recipe, setup)
    compare(measure, train(ranks, recipe, setup), reference_for(recipe, ranks, subject))


@pytest.mark.parametrize(("recipe", "setup"), _PACKED)
def test_packed_training_matches_plain_transformers(recipe, setup, ranks, model, subject, measure):
    """Sequences packed into one row train as they do alone: no padding counts, and no state crosses a boundary."""
    recipe = with_user_model(model, recipe, setup)
    compare(measure, train(ranks, recipe, setup), reference_for(recipe, ranks, subject))

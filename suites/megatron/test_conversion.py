import pytest

from suites.megatron import setups
from suites.megatron.cases import case, launch, programs, recipe_for, with_user_model
from suites.megatron.conversion import compare_with_checkpoint
from suites.megatron.setups import Setup
from suites.training.models import DENSE, MOE, Tiny

_TIED, _UNTIED, _MOE = (recipe_for(model, trains=False) for model in (DENSE, Tiny(), MOE))
_MOE_BF16 = recipe_for(MOE, trains=False, precision="bf16")


@pytest.mark.parametrize(
    ("recipe", "setup"),
    [
        case("dense-one-rank", _UNTIED, Setup()),
        case("dense-dp2", _TIED, Setup(setups.DP2), "full"),
        case("dense-tp2", _UNTIED, Setup(setups.TP2)),
        case("dense-tp2-without-sp", _TIED, Setup(setups.TP2_WITHOUT_SP), "full"),
        case("dense-pp2", _TIED, Setup(setups.PP2)),
        case("moe-one-rank", _MOE, Setup(), "full"),
        case("moe-one-rank-bf16", _MOE_BF16, Setup()),
        case("moe-pp2", _MOE, Setup(setups.PP2), "full"),
        case("moe-ep2", _MOE, Setup(setups.EP2)),
        case("moe-tp2-ep2", _MOE, Setup(setups.TP2_EP2), "full"),
        case("moe-tp2-etp2", _MOE, Setup(setups.TP2_ETP2)),
        case("moe-tp2-pp2-ep2", _MOE, Setup(setups.TP2_PP2_EP2), "full"),
        case("moe-tp2-pp2-ep2-bf16", _MOE_BF16, Setup(setups.TP2_PP2_EP2), "full"),
    ],
)
def test_weights_return_from_megatron_unchanged(recipe, setup, ranks, model, measure):
    """From transformers to Megatron and back, every tensor returns once and bit for bit, on every rank."""
    recipe = with_user_model(model, recipe, setup)
    compare_with_checkpoint(measure, recipe, launch(ranks, programs.convert, recipe, setup))

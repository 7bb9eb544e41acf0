import numpy as np
import pytest

from ascend_hil.ranks import RankModule
from ascend_hil.record.model import Place
from suites.fsdp.setups import SDPA
from suites.fsdp.setups import Setup as FsdpSetup
from suites.megatron import setups
from suites.megatron.cases import case, recipe_for, train, with_user_model
from suites.megatron.setups import Setup
from suites.training import limits
from suites.training.models import DENSE, MOE
from suites.training.trace import LOG_PROBS

fsdp = RankModule("suites.fsdp.programs", without=("megatron", "mindspeed"))

_FORWARD = {"steps": 1, "trains": False, "lengths": (67, 9, 22, 13), "temperatures": (0.8,)}


def _log_probs(traces):
    return {index: row for trace in traces for index, row in trace.steps[0].tokens.get(LOG_PROBS, {}).items()}


@pytest.mark.parametrize(
    ("recipe", "setup"),
    [
        case("dense", recipe_for(DENSE, **_FORWARD), Setup()),
        case("moe", recipe_for(MOE, **_FORWARD), Setup()),
        case("moe-tp2-ep2", recipe_for(MOE, **_FORWARD), Setup(setups.TP2_EP2), "full"),
    ],
)
def test_megatron_and_fsdp_give_the_same_log_probs(recipe, setup, ranks, model, measure):
    """For the same weights and batch, verl's two engines agree on every token."""
    recipe, count = with_user_model(model, recipe, setup), setup.layout.ranks
    ours = _log_probs(train(ranks, recipe, setup))
    sharded = FsdpSetup(ranks=count, attention=SDPA)
    theirs = _log_probs(ranks.run(fsdp.train, recipe, sharded, count=count, seconds=recipe.seconds))
    assert sorted(ours) == sorted(theirs) == list(range(len(recipe.lengths)))
    gaps = {
        Place(sequence=index, token=token): gap
        for index in ours
        for token, gap in enumerate(np.abs(ours[index] - theirs[index]).tolist())
    }
    depth = recipe.model.config["text_config"]["num_hidden_layers"] / limits.LAYERS
    measure.each_at_most("gap in log-probs", gaps, limits.TOKENS.fp32 * max(1, depth))

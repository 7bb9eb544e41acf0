import pytest

from ascend_hil.ranks import RankModule
from suites.fsdp.setups import Setup
from suites.training.compare import compare
from suites.training.models import DENSE
from suites.training.recipe import Recipe
from suites.training.reference import reference_for

programs = RankModule("suites.fsdp.programs", without=("megatron", "mindspeed"))


@pytest.mark.level("quick")
@pytest.mark.devices(2)
def test_one_step_on_two_ranks_matches_plain_transformers(ranks, model, subject, measure):
    """One step through verl's TrainingWorker gives the log-probs, loss, gradients and weights of plain transformers."""
    recipe = Recipe(model.choose(DENSE), steps=1, lengths=(81, 22, 37, 13))
    traces = ranks.run(programs.train, recipe, Setup(), count=2, seconds=recipe.seconds)
    compare(measure, traces, reference_for(recipe, ranks, subject))

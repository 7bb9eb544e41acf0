import dataclasses

import pytest

from suites.megatron import setups
from suites.megatron.cases import COSINE, case, launch, programs, recipe_for, with_user_model
from suites.megatron.setups import RESUMABLE, Setup
from suites.training.compare import compare
from suites.training.models import DENSE, MOE
from suites.training.reference import reference_for

_DENSE, _MOE = (recipe_for(model, lengths=(67, 9, 22, 13), optimizer=COSINE) for model in (DENSE, MOE))
_DISTRIBUTED = {"use_dist_checkpointing": True}
_RESHARDABLE = _DISTRIBUTED | {"dist_ckpt_optim_fully_reshardable": True}
_full = pytest.mark.level("full")


@pytest.fixture
def check_resuming(ranks, model, subject, measure, tmp_path):
    """Save after the first step, take the second in new processes, and compare both with an uninterrupted run."""

    def check(recipe, saving, resuming, loads):
        recipe, folder = with_user_model(model, with_user_model(model, recipe, saving), resuming), tmp_path / "step-1"
        before = launch(ranks, programs.train_and_save, recipe, saving, folder)
        after = launch(ranks, programs.resume, recipe, resuming, folder, loads)
        pairs = zip(before, after, strict=True)
        traces = [dataclasses.replace(trace, steps=trace.steps | {1: step}) for trace, step in pairs]
        compare(measure, traces, reference_for(recipe, ranks, subject))

    return check


@pytest.mark.parametrize(
    ("recipe", "setup"),
    [
        case("dense-one-rank", _DENSE, Setup(micro_batch=4, offload=True)),
        case("moe-ep2", _MOE, Setup(setups.EP2, offload=True), "full"),
        case("dense-dp2-distributed", _DENSE, Setup(setups.DP2, engine_options=_DISTRIBUTED), "full"),
    ],
)
def test_checkpoint_resumes_in_the_same_layout(recipe, setup, check_resuming):
    """From a checkpoint, in transformers' format unless it is distributed, training goes on as if uninterrupted."""
    check_resuming(recipe, setup, setup, RESUMABLE)


@pytest.mark.devices(2)
@pytest.mark.parametrize(
    ("recipe", "layouts"),
    [
        pytest.param(_DENSE, (setups.TP2, setups.PP2), id="dense-tp2-to-pp2"),
        pytest.param(_DENSE, (setups.DP2, setups.TP2), id="dense-dp2-to-tp2", marks=_full),
        pytest.param(_MOE, (setups.EP2, setups.TP2_EP2), id="moe-ep2-to-tp2-ep2", marks=_full),
        pytest.param(_MOE, (setups.EP2, setups.PP2), id="moe-ep2-to-pp2", marks=_full),
    ],
)
def test_distributed_checkpoint_resumes_in_another_layout(recipe, layouts, check_resuming):
    """Weights, Adam's moments and the schedule, saved in one layout, go on in another as if uninterrupted."""
    saving, resuming = (Setup(layout, engine_options=_RESHARDABLE) for layout in layouts)
    # The engine starts from the saved weights, to stay clear of the defect below. The ranks' random states have no
    # meaning in another layout.
    check_resuming(recipe, saving, resuming, loads=("optimizer",))


@_full
def test_reshardable_checkpoint_loads_in_one_call(check_resuming):
    """Distributed weights and a reshardable optimizer state load together, as verl's trainers load them."""
    setup = Setup(micro_batch=4, engine_options=_RESHARDABLE)
    check_resuming(_DENSE, setup, setup, RESUMABLE)

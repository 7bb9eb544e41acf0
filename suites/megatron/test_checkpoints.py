import pytest

from suites.megatron import setups
from suites.megatron.cases import COSINE, case, on, programs, recipe_for
from suites.megatron.setups import Layout, Setup
from suites.training.compare import Comparison
from suites.training.models import DENSE, MOE
from suites.training.reference import reference_for

_LENGTHS = (67, 9, 22, 13)
_DENSE, _MOE = (recipe_for(model, lengths=_LENGTHS, optimizer=COSINE) for model in (DENSE, MOE))
_full = pytest.mark.level("full")


def _distributed(layout: Layout, converted) -> Setup:
    options = {"use_dist_checkpointing": True, "dist_ckpt_optim_fully_reshardable": True}
    return Setup(layout, micro_batch=2, engine_options=options | {"dist_checkpointing_path": str(converted)})


@pytest.fixture
def resumes_correctly(ranks, model, subject, measure, tmp_path):
    """Save after the first step, take the second in new processes, and hold it to an unbroken run."""

    def check(recipe, saving: Setup, resuming: Setup, contents: tuple[str, ...]) -> None:
        recipe, folder = on(model, on(model, recipe, saving), resuming), tmp_path / "step-1"
        for program, setup in ((programs.train_and_save, saving), (programs.resume, resuming)):
            traces = ranks.run(
                program, recipe, setup, folder, contents, count=setup.layout.ranks, seconds=recipe.seconds
            )
        comparison = Comparison(measure, traces, reference_for(recipe, ranks, subject))
        comparison.loaded_weights()
        comparison.step(recipe.steps - 1)

    return check


@pytest.mark.devices(2)
@pytest.mark.parametrize(
    ("recipe", "saving", "resuming"),
    [
        pytest.param(_DENSE, setups.TP2, setups.PP2, id="dense-tp2-to-pp2"),
        pytest.param(_DENSE, setups.DP2, setups.TP2, id="dense-dp2-to-tp2", marks=_full),
        pytest.param(_MOE, setups.EP2, setups.PP2, id="moe-ep2-to-pp2", marks=_full),
    ],
)
def test_distributed_checkpoint_resumes_in_another_layout(recipe, saving, resuming, resumes_correctly, tmp_path):
    """Weights, Adam's moments and the schedule, saved in one layout, go on in another as in an unbroken run."""
    converted = tmp_path / "converted"
    # Without "extra": it holds the random state of each rank, which has no meaning in another layout.
    resumes_correctly(
        recipe, _distributed(saving, converted), _distributed(resuming, converted), ("model", "optimizer")
    )


@pytest.mark.parametrize(
    ("recipe", "setup"),
    [
        case("dense-one-rank", _DENSE, Setup(micro_batch=4, offload=True)),
        case("moe-ep2", _MOE, Setup(setups.EP2, offload=True), "full"),
    ],
)
def test_default_checkpoint_resumes_in_the_same_layout(recipe, setup, resumes_correctly):
    """verl's default checkpoint, with weights in transformers' format, goes on as an unbroken run does."""
    resumes_correctly(recipe, setup, setup, ("model", "optimizer", "extra"))

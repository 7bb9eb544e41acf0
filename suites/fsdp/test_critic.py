import pytest

from ascend_hil.checks import require_release
from ascend_hil.subjects.features import VALUE_HEAD
from ascend_hil.training.cases import CriticCase, fsdp
from ascend_hil.training.compare import Comparison
from ascend_hil.training.trace import VALUES


@pytest.fixture
def trial(case, trial):
    """The tiny model stays, as transformers has a value head for dense models only. verl needs trl for any other."""
    require_release(VALUE_HEAD, trial.subject.get("transformers"))
    trial.spec = case.tiny_spec
    return trial


@fsdp.each_case(
    "dense fsdp1 2ranks padded dynamic | ppo flash",
    "dense fsdp2 1rank packed no_linear_attention | ppo flash 4rows",  # a known defect is in linear attention
    full=["dense fsdp2 2ranks padded dynamic recompute offload | ppo flash"],
    kind=CriticCase,
)
def test_critic_matches_plain_transformers(trial):
    """Every token's value, the reported loss and every gradient are those of a linear head on the plain model."""
    trial.check_critic()


@fsdp.each_case("dense fsdp1 1rank packed | ppo flash rows:37,13", kind=CriticCase)
def test_packed_sequences_of_a_critic_do_not_see_each_other(trial, measure):
    """Packing is verl's default. Each sequence's values are those that it has alone."""
    traces = trial.run(trial.programs.train_critic)
    comparison = Comparison(measure, traces, trial.critic_reference(traces))
    comparison.tokens(0, VALUES)
    if measure.over_limit():
        with comparison.against_known_error(trial.critic_reference(traces, "joined-sequences")) as known:
            known.tokens(0, VALUES)

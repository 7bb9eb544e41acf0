import pytest

from suites.megatron.cases import programs
from suites.megatron.words import cases
from suites.training.critic import as_critics, compare_critic
from suites.training.saved_models import program_in


@pytest.mark.parametrize("case", as_critics(cases("dense untied | ppo rows:67,9,22,13", level="full")))
def test_critic_matches_plain_transformers(trial):
    """Every token's value, the reported loss and every gradient are those of a linear head on the plain model."""
    compare_critic(trial, program_in("suites.megatron.critic", "train", beside=programs.train))

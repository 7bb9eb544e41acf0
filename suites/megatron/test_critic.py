import pytest

from ascend_hil.training.critic import as_critics, compare_critic
from ascend_hil.training.saved_models import program_in
from suites.megatron.cases import programs
from suites.megatron.words import cases


@pytest.mark.parametrize("case", as_critics(cases("dense untied | ppo rows:67,9,22,13", level="full")))
def test_critic_matches_plain_transformers(trial):
    """Every token's value, the reported loss and every gradient are those of a linear head on the plain model."""
    compare_critic(trial, program_in("suites.megatron.critic", "train", beside=programs.train))

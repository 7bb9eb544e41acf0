import pytest

from suites.megatron.adapters import train_with_adapters
from suites.megatron.cases import programs
from suites.megatron.pairs import PAIRS
from suites.megatron.words import cases

# Each rank gets two equal parts of a row under CP, where a known defect would round the count of tokens.
_BATCH = "4linear_heads rows:68,12,24,16"


@pytest.mark.parametrize("case", cases(*(f"{line} | {_BATCH}" for line in PAIRS.lines), level="full"))
def test_choices_train_together(case, trial_of):
    """Every two choices meet in some case, which trains as plain transformers does."""
    trial = trial_of(case)
    if trial.spec.lora:
        train_with_adapters(trial).everything()
    else:
        trial.against_reference(trial.run(programs.train)).everything()

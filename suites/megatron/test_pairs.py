from ascend_hil.training.cases import megatron
from suites.megatron.pairs import PAIRS

# Each rank gets two equal parts of a row under CP, where a known defect would round the count of tokens.
_BATCH = "4linear_heads rows:68,12,24,16"


@megatron.each_case(full=[f"{line} | {_BATCH}" for line in PAIRS.lines])
def test_choices_train_together(case, trial_of, train_with_adapters):
    """Every two choices meet in some case, which trains as plain transformers does."""
    trial = trial_of(case)
    if trial.spec.lora:
        train_with_adapters(trial).everything()
    else:
        trial.train_and_compare().everything()

from dataclasses import replace

import pytest

from suites.fsdp.cases import cases
from suites.fsdp.trial import programs


@pytest.mark.parametrize(
    "case",
    [
        *cases("dense fsdp2 1rank packed stock_kernel flash micro4 forward_only"),
        *cases("moe fsdp1 1rank packed stock_kernel sdpa micro4 forward_only", level="full"),
    ],
)
def test_packed_sequences_do_not_see_each_other(trial):
    """With verl's defaults and transformers' own kernel, a sequence's log-probs do not depend on the one before it."""
    trial.recipe = replace(trial.recipe, steps=1, lengths=(70, 22, 37, 13))
    comparison = trial.against_reference(trial.run(programs.train))
    comparison.tokens(0, sequences=[0], label="log-probs of the first sequence in a row")
    comparison.tokens(0, sequences=[1, 2, 3], label="log-probs of the later sequences in a row")

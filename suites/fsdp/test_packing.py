from dataclasses import replace

import pytest

from ascend_hil.training.cases import fsdp
from ascend_hil.training.trace import LOG_PROBS

programs = fsdp.programs.of("suites.fsdp.programs")


@fsdp.each_case(
    "dense fsdp1 1rank packed stock_kernel flash micro4 forward_only",
    full=["moe fsdp2 1rank packed stock_kernel sdpa micro4 forward_only"],
)
def test_packed_sequences_do_not_see_each_other(trial, measure):
    """With verl's defaults and transformers' own kernel, a sequence's log-probs do not depend on the one before it."""
    trial.spec = replace(trial.spec, steps=1, lengths=(70, 22, 37, 13))
    ((trace, bounded),) = trial.run(programs.infer_packed)
    comparison, row = trial.against_reference([trace]), f"a row {'with' if bounded else 'without'} boundaries"
    known_as = "log-probs-with-boundaries" if bounded else LOG_PROBS
    comparison.tokens(0, sequences=[0], label=f"log-probs of the first sequence in {row}", known_as="first-sequence")
    comparison.tokens(0, sequences=[1, 2, 3], label=f"log-probs of the later sequences in {row}", known_as=known_as)
    if bounded and measure.over_limit():
        with comparison.against_known_error(trial.reference_with_error("carried-state")) as known:
            known.tokens(0)


@pytest.mark.optional("fla")
@fsdp.each_case(
    full=[
        "dense fsdp2 2ranks ulysses2 4layers packed stock_kernel flash sft",
        # The cuts fall inside a row, two tokens after the start of one, and between two.
        "dense fsdp1 4ranks ulysses4 4layers packed gathering_kernel flash ppo | 1step micro4 rows:38,13,9,20",
    ]
)
def test_ulysses_carries_linear_attention_across_ranks_with_fla(trial, subject):
    """A row that is cut between ranks trains as a whole one. For linear attention verl needs fla to do it."""
    subject.require("fla", install="pip install flash-linear-attention")
    trial.train_and_compare().everything()

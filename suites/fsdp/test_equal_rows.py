"""Batches whose sequences all have one length, as when every response is cut off at the limit."""

from ascend_hil.training.cases import fsdp


@fsdp.each_case(
    "dense fsdp1 1rank padded sdpa | forward_only 1step rows:24,24",
    full=["dense fsdp1 1rank packed flash | forward_only 1step equal_rows"],
)
def test_rows_of_one_length_keep_their_positions(case, trial, measure):
    """After verl has removed the padding, Qwen3.5's four rows of position ids still give the right log-probs."""
    trial.spec = case.tiny_spec
    comparison = trial.train_and_compare()
    comparison.tokens(0)
    if measure.over_limit():
        with comparison.against_known_error(trial.reference_with_error("cut-positions")) as known:
            known.tokens(0)


@fsdp.each_case(
    "dense fsdp1 1rank padded sdpa ppo | 1step rows:24,24,24,23",
    full=["dense fsdp1 2ranks packed flash sft pictures | 1step rows:48,48,48,48"],
)
def test_rows_of_nearly_one_length_or_from_the_collator_train_right(trial):
    """One shorter sequence in a PPO batch is enough. The SFT trainer's collator needs none."""
    trial.train_and_compare().everything()

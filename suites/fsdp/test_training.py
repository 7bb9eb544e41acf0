import math
from dataclasses import replace

import pytest

from ascend_hil.training.cases import fsdp
from suites.fsdp.pairs import PAIRS

programs = fsdp.programs.of("suites.fsdp.programs")

pytestmark = pytest.mark.any_family

# Between them, and with the cases of the other checks, these take every branch of the engine's inputs and outputs.
BRANCHES = fsdp.cases(
    "moe 4layers fsdp1 2ranks packed flash dynamic ppo temperatures pictures recompute cosine",
    "dense fsdp1 2ranks padded sdpa ppo_seq_mean temperatures pictures recomputed_entropy warm_up",
    "dense fsdp1 4ranks hybrid packed varlen_kernel bucketed flash ppo temperature chunked_entropy unclipped",
    "dense fsdp2 4ranks hybrid packed stock_kernel micro1 sdpa sft no_reshard",
    "moe fsdp1 1rank padded flash micro4 fused ppo_seq_sum temperature orig_params",
    "dense fsdp1 1rank packed sdpa dynamic fused ppo temperature warm_up cosine",
    "moe fsdp1 4ranks ulysses2 packed bucketed flash ppo temperatures pictures recomputed_entropy eager_sync",
    "dense fsdp1 4ranks ulysses4 packed flash micro4 fused sft temperature",
    "moe fsdp2 2ranks padded flash bf16 ppo recompute offload_policy prefetch",
    "dense fsdp1 2ranks packed flash bf16 sft recompute offload_activations",
)
# Checkpoints shaped like the published ones, and batches at the edges of what a rollout returns.
_LIKE_JOBS = [
    *fsdp.cases(
        "moe fsdp2 2ranks packed flash ppo_seq_mean published 1kv_head short_rows empty_responses late_sync",
        "dense fsdp1 2ranks padded flash ppo untied published short_rows empty_responses late_sync",
        "dense fsdp2 1rank packed flash fused ppo long_row 1step",
        "dense fsdp2 3ranks padded sdpa sft 1step",
    ),
    *fsdp.cases(
        "dense fsdp2 2ranks padded flash fused sft 4rows",
        "dense fsdp2 2ranks padded flash bf16 bf16_weights sft 4rows 1step",
        "moe fsdp1 2ranks packed flash bf16 bf16_weights ppo 4rows 1step",
        "moe fsdp2 4ranks ulysses4 packed flash ppo 1kv_head short_rows empty_responses",
        "dense fsdp1 2ranks padded sdpa sft long_row 1step",
        "dense fsdp1 3ranks padded sdpa sft offload",
        "moe fsdp2 3ranks packed flash ppo offload_policy",
        "dense fsdp2 3ranks padded sdpa sft offload",
        level="full",
    ),
]


@pytest.mark.parametrize("case", fsdp.cases("dense fsdp2 foreach 2ranks padded sdpa sft", level="quick"))
def test_one_step_matches_plain_transformers(trial):
    """One step through verl's TrainingWorker gives the log-probs, loss, gradients and weights of plain transformers."""
    trial.spec = replace(trial.spec, steps=1, lengths=(81, 22, 37, 13))
    trial.train_and_compare().everything()


@pytest.mark.parametrize("case", [*BRANCHES, *_LIKE_JOBS, *fsdp.cases(*PAIRS.lines, level="full")])
def test_training_matches_plain_transformers(trial):
    """At each step every token's log-prob and entropy, the loss, every gradient and every weight are right."""
    trial.train_and_compare().everything()


@fsdp.each_case(
    "moe fsdp1 2ranks padded flash micro1 forward_only", "dense fsdp2 2ranks padded sdpa dynamic forward_only"
)
def test_reference_policy_matches_plain_transformers(trial):
    """An engine built for forward passes alone, with its weights on the host, gives the right log-probs."""
    trial.train_and_compare().everything()


@fsdp.each_case("dense fsdp2 1rank padded sdpa micro4 lora")
def test_lora_model_without_its_adapters_is_the_base_model(trial):
    """With LoRA, verl gets the reference policy by turning the adapters off. That gives the base model's log-probs."""
    base = replace(trial.spec, lora=None, trains=False, steps=1)
    trial.against_reference(trial.run(programs.infer_without_adapters), base).everything()


@fsdp.each_case("dense fsdp1 2ranks padded sdpa micro4 sft", full=["dense fsdp2 2ranks padded sdpa micro4 sft"])
def test_batch_that_overflows_on_one_rank_is_skipped_by_all(trial):
    """Its gradient norm is reported as not finite, and the next step finds weights and optimizer untouched."""
    traces, norms = zip(*trial.run(programs.train_around_an_overflow), strict=True)
    assert not any(map(math.isfinite, norms)), f"the ranks report the gradient norms {norms}"
    trial.against_reference(traces).everything()

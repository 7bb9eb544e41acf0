import pytest

from ascend_hil.checks import expect
from ascend_hil.training.cases import fsdp
from ascend_hil.training.effects import assert_takes_effect, toggles
from ascend_hil.training.setups import ACTOR, ROLLOUT
from ascend_hil.training.trial import Trial

programs = fsdp.programs.of("suites.fsdp.programs")

ENGINE = f"{ACTOR}.fsdp_config"

TOGGLES = toggles(
    fsdp,
    "dense fsdp1 2ranks padded sdpa sft rows:9,22,13,7 micro1",
    f"{ACTOR}.strategy=fsdp2",
    f"{ACTOR}.ppo_micro_batch_size_per_gpu=2",
    f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=2",
    *("dynamic", "flash", "packed", "recompute", "recompute offload_activations", "fused"),
    *("no_reshard", "prefetch", "orig_params", "late_sync", "ppo recomputed_entropy"),
    *("fsdp2 no_reshard", "fsdp2 late_sync", "fsdp2 offload_policy", "fsdp2 foreach"),
    *("packed bucketed", "packed chunked_entropy"),
    f"packed bucketed {ENGINE}.pad_to_length_bucket=40",
    f"packed chunked_entropy {ENGINE}.entropy_from_logits_chunk_size=8",
    f"dynamic {ACTOR}.ppo_max_token_len_per_gpu=22",
    f"{ENGINE}.fsdp_size=1",
    f"{ENGINE}.param_offload=True",
    f"{ENGINE}.param_offload=True {ENGINE}.optimizer_offload=True",
    f"flash packed ulysses2 {ENGINE}.ulysses_sequence_parallel_size=1",
    # The actor's own fields, which are those that verl's recipes set.
    f"packed {ACTOR}.entropy_from_logits_with_chunking=True",
    f"ppo {ACTOR}.entropy_checkpointing=True",
    f"flash packed no_linear_attention {ACTOR}.ulysses_sequence_parallel_size=2",
)

THREE_OPTIONS = fsdp.case_of(
    f"dense fsdp1 1rank padded sdpa sft bf16 pictures rows:44,9 {ACTOR}.optim.clip_grad=1.0"  # verl's default
    f" {ACTOR}.grad_clip=0.25 {ACTOR}.freeze_vision_tower=True {ENGINE}.dtype=float16"
)
ASKED = {
    "grad_clip": ("clipped_to", 0.25),
    "freeze_vision_tower": ("vision_tower_trains", False),
    "dtype": ("computes_in", ["torch.float16"]),
}


@pytest.mark.level("full")
@pytest.mark.devices(2)
@pytest.mark.parametrize("toggle", TOGGLES)
def test_option_changes_what_a_step_runs(toggle, ranks):
    """It changes no result, so only the operators and collectives of a step show that verl does not ignore it."""
    assert_takes_effect(toggle, TOGGLES, ranks)


@pytest.mark.parametrize("option", ASKED)
def test_option_does_what_it_says(option, ranks, subject, measure):
    """Gradients are clipped to grad_clip, a frozen vision tower stays as it was, and layers compute in dtype."""
    trial = Trial(THREE_OPTIONS.tiny_spec, THREE_OPTIONS.setup, ranks, subject, measure)
    fact, wanted = ASKED[option]
    found = trial.run(programs.describe_a_step, shared=True)[0][fact]
    expect(found == wanted, f"{option} asks for {fact}={wanted}, and the step has {found}", **{fact: found})

"""The router of a MoE model: its two losses, and replay. Each open defect has a narrow check beside passing ones."""

from dataclasses import replace

from ascend_hil.training.cases import megatron
from ascend_hil.training.reference import reference_for
from ascend_hil.training.trace import KL_TERM

_ONE_STEP = "1step 4rows unclipped"
# Megatron weighs micro-batches alike, and the reference weighs sequences by their length.
_STOCK_BALANCING = megatron.case_of("moe 1step equal_rows unclipped balance_loss micro1 stock_balancing")
# One micro-batch, because releases pad several in different ways.
_PADDED_Z_LOSS = megatron.case_of(f"moe {_ONE_STEP} z_loss micro4")


@megatron.each_case(
    "moe tp2 ep2 | router_losses 1step equal_rows", full=["moe packed per-token-loss | router_losses 4rows micro1"]
)
def test_router_losses_follow_their_definitions(case, trial_of):
    """On rows without padding, the balance loss and the z-loss add the gradients of their formulas."""
    trial_of(case).train_and_compare().everything()


def test_balance_loss_needs_only_its_coefficient(trial_of, ranks, subject, measure):
    """With `moe_aux_loss_coeff` and no more, as in verl's Qwen3.5 recipes, the balance loss is trained on."""
    trial = trial_of(_STOCK_BALANCING)
    comparison = trial.train_and_compare()
    comparison.gradients(0)
    if measure.over_limit():
        with comparison.against_known_error(reference_for(replace(trial.spec, router=None), ranks, subject)) as known:
            known.gradients(0)


def test_z_loss_leaves_out_padding(trial_of, measure):
    """In a padded batch, as in verl's Qwen3.5 recipes, the z-loss is a mean over the real tokens."""
    trial = trial_of(_PADDED_Z_LOSS)
    comparison = trial.train_and_compare()
    comparison.gradients(0)
    if measure.over_limit():
        with comparison.against_known_error(trial.reference_with_error("routed-padding")) as known:
            known.gradients(0)


@megatron.each_case(
    "moe tp2 ep2 packed replay_r3 | ppo recompute 1step 4rows",
    "moe packed replay_r2 | ppo dynamic 1step",
    full=["moe pp2 packed replay_r2 | 4layers ppo recompute", "moe padded replay_r3 | ppo 1step"],
)
def test_replayed_routes_train_as_in_plain_transformers(case, trial_of):
    """Each token goes to the experts that the rollout (R3) or the forward pass (R2) chose, also when recomputed."""
    trial_of(case).train_and_compare().everything()


# The routes that verl pads with name one expert twice. What CANN's fused permutation then does is not defined.
@megatron.each_case(f"moe padded replay_r2 | ppo {_ONE_STEP} unfused_permute")
def test_replay_keeps_the_policy_of_the_forward_pass(case, trial_of):
    """With R2 and unchanged weights, the update sees the log-probs of the forward pass. The KL term shows them."""
    comparison = trial_of(case).train_and_compare()
    comparison.tokens(0)
    comparison.scalar(0, KL_TERM)

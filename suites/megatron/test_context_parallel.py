"""Context parallelism. Bridge 0.5 turns the per-token loss on for it, which scales every loss in another way."""

from dataclasses import replace

from ascend_hil.training.cases import megatron
from ascend_hil.training.reference import reference_for
from ascend_hil.training.spec import Router
from ascend_hil.training.trace import StepTrace, Trace

_WHOLE_PARTS = "rows:68,12,24,16"  # each of two ranks gets two equal parts of a row, so these need no padding


@megatron.each_case(
    "dense cp2 packed | ppo_seq_mean rows:67,9,22,14,13,37,30,20 1step",
    full=[
        f"moe cp2 tp2 ep4 packed | 8experts 4linear_heads recompute {_WHOLE_PARTS}",
        f"dense cp2 dp2 packed | ppo {_WHOLE_PARTS}",
        "dense cp2 padded | ppo 1step 4rows",
    ],
)
def test_rows_cut_between_ranks_train_as_whole_ones(case, trial_of):
    """Attention and the recurrent state cross the cuts, and the gradients have the scale of the whole batch's loss."""
    trial_of(case).train_and_compare().everything()


@megatron.each_case(full=["dense cp2 packed | 1step 4rows"])
def test_every_token_counts_in_the_scale_of_the_gradients(case, trial_of, measure):
    """The gradients are right also where the ranks cannot share a micro-batch's tokens evenly."""
    trial = trial_of(case)
    comparison = trial.train_and_compare()
    comparison.gradients(0)
    if measure.over_limit():
        tokens, found = sum(trial.spec.lengths), comparison.traces[0].steps[0].gradients
        share_counted = 1 - tokens % case.setup.layout.cp / tokens
        rescaled = StepTrace(gradients={name: each * share_counted for name, each in found.items()})
        with comparison.against_known_error(comparison.reference, [Trace(steps={0: rescaled})]) as known:
            known.gradients(0)


@megatron.each_case(f"moe cp2 ep2 packed | z_loss 1step {_WHOLE_PARTS}")
def test_z_loss_keeps_its_weight(case, trial_of, ranks, subject, measure):
    """The router's z-loss weighs as much against the main loss as it does without context parallelism."""
    trial = trial_of(case)
    comparison = trial.train_and_compare()
    comparison.gradients(0)
    if measure.over_limit():
        shrunk = replace(trial.spec, router=Router(z=trial.spec.router.z / case.setup.layout.cp))
        with comparison.against_known_error(reference_for(shrunk, ranks, subject)) as known:
            known.gradients(0)

"""Relations between sizes, which a job at toy size no longer has."""

import pytest
from recipe_samples import ACTOR, DAPO, ON_MEGATRON, ROLLOUT, SOUND, read_job

from ascend_hil.errors import HilError

FOUR = [*SOUND, f"{ROLLOUT}.n=4"]
STEPS = "trainer.total_training_steps"


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ([*FOUR, f"{ACTOR}.ppo_micro_batch_size_per_gpu=3"], "128 responses are no whole micro-batches of 3"),
        ([*FOUR, f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=7"], "512 responses are no whole micro-batches of 7"),
        ([*FOUR, f"{ACTOR}.ppo_mini_batch_size=3", "data.train_batch_size=6"], "share a mini-batch of 12"),
        ([*FOUR, "trainer.use_v1=False", "data.train_batch_size=300"], "300 prompts are no whole mini-batches"),
        ([*SOUND, *DAPO, "reward.reward_kwargs.overlong_buffer_cfg.len=513"], "overlong buffer is longer"),
        ([*ON_MEGATRON, f"{ACTOR}.optim.lr_warmup_steps=100", f"{STEPS}=100"], "warm-up shorter"),
    ],
)
def test_job_that_verl_stops_is_refused(job, words):
    with pytest.raises(HilError, match=words):
        read_job(*job)


@pytest.mark.parametrize(
    ("more", "gaps"),
    [
        (["trainer.critic_warmup=101", f"{STEPS}=100"], [f"{STEPS}=100"]),
        (["trainer.critic_warmup=100", f"{STEPS}=100"], []),
        ([f"{STEPS}=0"], [f"{STEPS}=0"]),
        ([f"{ACTOR}.optim.lr_warmup_steps=101", f"{STEPS}=100"], ["optim.lr_warmup_steps=101"]),
        ([f"{ACTOR}.optim.lr=0"], ["optim.lr=0"]),
        (["data.train_batch_size=300"], []),  # V1 pads it
        ([f"{ACTOR}.ppo_micro_batch_size_per_gpu=3", f"{ACTOR}.use_dynamic_bsz=True"], []),
    ],
)
def test_job_that_may_never_train_has_a_gap(more, gaps):
    assert [gap.name for gap in read_job(*FOUR, *more).plan.gaps()] == gaps


def test_loss_without_an_aggregation_runs_as_it_is():
    settings = read_job(*FOUR, f"{ACTOR}.loss_agg_mode=null").plan.training[0].job.settings
    assert settings[f"{ACTOR}.loss_agg_mode"] is None

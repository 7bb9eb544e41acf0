"""verl's own `main_ppo`: three GRPO steps with Ray, and the last once more from a checkpoint."""

from itertools import pairwise

import pytest

from ascend_hil.checks import RankModule
from ascend_hil.integrity import assert_intact, compare
from ascend_hil.rollout import launches
from ascend_hil.rollout.policies import RolloutModel
from ascend_hil.rollout.setups import RolloutSetup, VllmSetup
from ascend_hil.subjects.megatron import MEGATRON
from suites.rollout.loop import GAP_METRIC, SAVED_AT, STEPS

pytestmark = [pytest.mark.level("full"), pytest.mark.optional("vllm", "vllm-ascend")]
programs = RankModule("suites.rollout.loop")

SECONDS = 2400.0  # for two jobs
ON_FSDP = RolloutSetup(VllmSetup(RolloutModel(padded=False)))
ON_MEGATRON = RolloutSetup(VllmSetup(RolloutModel(experts=4, padded=False)), trainer="megatron")
on_each_engine = pytest.mark.parametrize(
    "setup",
    [pytest.param(ON_FSDP, id="fsdp"), pytest.param(ON_MEGATRON, id="megatron", marks=pytest.mark.optional(*MEGATRON))],
)
# Of the last step's change. Adam without its moments is off by more than half of it.
RESUMED_WEIGHTS = 0.1


def run_loop(rollout, setup):
    rollout.require_trainer(setup)
    options = launches.options(setup.engine, SECONDS)
    return rollout.ranks.run(programs.train_and_resume, setup, large=True, **options)[0]


@on_each_engine
def test_rollout_follows_the_trainer(rollout, measure, setup):
    """Before the first step and after each, new weights are verified in the engine, and both give one log-prob."""
    job = run_loop(rollout, setup).unbroken
    for step in range(1, STEPS + 1):
        gap, name = job.metrics[step][GAP_METRIC], f"step {step}: log-probs of the rollout against the trainer's"
        measure.at_most(name, gap, rollout.token_limit(setup.engine), quantity="rollout-gap")
    assert sorted(job.syncs) == list(range(STEPS + 1)), f"weights reached the engine at steps {sorted(job.syncs)}"
    for earlier, later in pairwise(sorted(job.syncs)):
        assert job.syncs[earlier] != job.syncs[later], f"step {later} sent the weights of step {earlier}"


@on_each_engine
def test_resumed_job_continues_as_the_unbroken_one(rollout, measure, setup):
    """From a checkpoint, the rollout gets the same weights, and the next step has the same data and result."""
    loop = run_loop(rollout, setup)
    assert sorted(loop.resumed.syncs) == [SAVED_AT, STEPS], f"it synced at steps {sorted(loop.resumed.syncs)}"
    assert_intact(compare(loop.unbroken.syncs[SAVED_AT], loop.resumed.syncs[SAVED_AT]))
    wanted, found = loop.unbroken.metrics[STEPS], loop.resumed.metrics[STEPS]
    assert found["critic/score/mean"] == pytest.approx(wanted["critic/score/mean"]), "it trained on other prompts"
    measure.at_most(
        "log-probs of the rollout against the trainer's", found[GAP_METRIC], rollout.token_limit(setup.engine)
    )
    measure.at_most(
        "error of the last weights, over their change since the checkpoint", loop.weight_error, RESUMED_WEIGHTS
    )

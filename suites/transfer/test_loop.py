"""Train a step, export through verl, transfer, load into a model in another process, and ask it."""

from dataclasses import replace

import numpy as np
import pytest

from ascend_hil.checks import Place
from ascend_hil.integrity import assert_intact, compare
from ascend_hil.models.tiny import MOE_UNROUTED
from ascend_hil.subjects.megatron import MEGATRON, require_megatron
from ascend_hil.training.setups import FsdpSetup, Layout, MegatronSetup
from ascend_hil.training.spec import TrainingSpec

pytestmark = pytest.mark.usefixtures("verl_trains_qwen3_5")

SPEC = TrainingSpec(replace(MOE_UNROUTED, layers=2, attention_interval=2), lengths=(21, 13, 9, 17))
# Errors are shares of what the step did to the log-probs, so a model that missed the update is at 1 or more.
# The larger limit is for an export in bf16.
LIMIT, LIMIT_IN_BF16, UNIT = 0.001, 0.2, "times the step's typical change"


def assert_rollout_follows(ranks, measure, setup):
    loop = setup.programs.of("suites.transfer.loop")
    programs = [loop.train, loop.train, loop.serve, loop.serve]
    *trainers, first, second = ranks.run(programs, SPEC, setup, devices=2, compiles=setup.compiles)
    for step in range(SPEC.steps):
        own = {index: values for trainer in trainers for index, values in trainer[step].log_probs.items()}
        assert len(own) == len(SPEC.lengths)
        for rank, rollout in ((2, first[step]), (3, second[step])):
            earlier = [each for policy in trainers[0][:step] for each in policy.weights]
            findings = compare(trainers[0][step].weights, rollout.weights, earlier=earlier, ordered=False, tied=())
            assert_intact(replace(finding, rank=rank, round=step + 1) for finding in findings)
            change = np.sqrt(np.mean(np.concatenate([own[i] - rollout.log_probs_before[i] for i in own]) ** 2))
            errors = {
                Place(sequence=index, token=token): error / change
                for index in own
                for token, error in enumerate(np.abs(rollout.log_probs[index] - own[index]))
            }
            limit = LIMIT_IN_BF16 if rollout.rounded else LIMIT
            measure.each_at_most(f"round {step + 1}: error in the log-probs of rank {rank}", errors, limit, unit=UNIT)


@pytest.mark.devices(2)
def test_rollout_follows_an_fsdp_trainer(ranks, measure):
    """After each of two steps on FSDP, both rollout models have the trainer's weights and give its log-probs."""
    assert_rollout_follows(ranks, measure, FsdpSetup())


@pytest.mark.devices(2)
@pytest.mark.optional(*MEGATRON)
def test_rollout_follows_a_megatron_trainer(ranks, measure, subject):
    """The same on Megatron, whose tensors and experts are each split over two ranks."""
    require_megatron(subject)
    assert_rollout_follows(ranks, measure, MegatronSetup(Layout(tp=2, ep=2)))

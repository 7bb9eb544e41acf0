"""Narrow checks, each for one known defect. Their passing siblings are in test_updates.py."""

from dataclasses import replace

import pytest

from ascend_hil.integrity import assert_intact
from ascend_hil.rollout import launches
from ascend_hil.rollout.comparisons import differences, wrong_experts
from ascend_hil.rollout.policies import DENSE, MANY_HEADS, MANY_HEADS_ON_TWO_RANKS, MOE, SQUARE_DOWN, SQUARE_EXPERTS
from ascend_hil.rollout.setups import VERSIONS, RolloutSetup, VllmSetup

pytestmark = [pytest.mark.level("full"), pytest.mark.optional("vllm", "vllm-ascend")]

FIRST = VERSIONS[0]


def test_square_experts_load_as_any_others(rollout, measure):
    """With a hidden size of twice a rank's expert size, an updated engine has the right experts and log-probs."""
    check_square_experts(rollout, measure, SQUARE_EXPERTS)


def test_square_down_projections_load_as_any_others(rollout, measure):
    """With a hidden size equal to a rank's expert size, an updated engine has the right experts and log-probs."""
    check_square_experts(rollout, measure, SQUARE_DOWN)


def check_square_experts(rollout, measure, model):
    setup = RolloutSetup(VllmSetup(model), sleep="never")
    rollout.answers_as_transformers(setup.engine, rollout.updates(setup))
    if measure.over_limit():
        states = rollout.updates(replace(setup, workaround="square-experts"))
        wrong = [finding.name for finding in wrong_experts(setup.engine, states)]
        with measure.against_known_error() as known:
            known.at_most("the number of wrong tensors", len(wrong), 0, where=min(wrong, default=""))
            replace(rollout, measure=known).answers_as_transformers(setup.engine, states)
    rollout.holds_published_experts(setup)


@pytest.mark.a3  # only there does so small a model take the all-to-all
@pytest.mark.devices(2)
def test_deep_sleep_keeps_expert_parallelism_right(rollout, measure):
    """After sleep at level 2 and an update, an engine with EP answers as a fresh one."""
    setup = RolloutSetup(VllmSetup(MOE, tp=2, ep=True), sleep="deep")
    rollout.holds_fresh_tensors(setup)
    rollout.answers_as_fresh(setup)
    if measure.over_limit():
        with measure.against_known_error() as known:
            replace(rollout, measure=known).answers_as_fresh(replace(setup, workaround="expert-ids"))


@pytest.mark.parametrize("model", [DENSE, MOE], ids=["dense", "moe"])
def test_engine_wakes_as_it_fell_asleep(rollout, ranks, model):
    """After sleep at level 1 and a wake with no update, as for a reward model, the engine answers as before."""
    engine = VllmSetup(model)
    before, after = launches.woken(ranks, engine, FIRST)
    assert after.slept, "the engine did not fall asleep"
    assert_intact(differences(before, after, FIRST))
    rollout.answers_as_transformers(engine, {FIRST: after})


def test_base_weight_of_an_adapter_may_exceed_the_bucket(rollout):
    """With LoRA as adapters, a base weight that is larger than the bucket arrives, as it does without LoRA."""
    rollout.holds_fresh_tensors(RolloutSetup(VllmSetup(MANY_HEADS, lora="adapter"), bucket_mib=2))


@pytest.mark.devices(2)
def test_engine_with_tensor_parallelism_serves_an_adapter(rollout, ranks):
    """With TP and LoRA's default settings, the engine starts and gives transformers' log-probs."""
    engine = VllmSetup(MANY_HEADS_ON_TWO_RANKS, tp=2, lora="adapter")
    rollout.answers_as_transformers(engine, {FIRST: launches.fresh(ranks, engine, FIRST)})


def test_engine_with_experts_serves_an_adapter(rollout, ranks):
    """With LoRA as adapters on a model with experts, the engine starts and gives transformers' log-probs."""
    engine = VllmSetup(replace(MOE, head_scale=MANY_HEADS.head_scale), lora="adapter")
    rollout.answers_as_transformers(engine, {FIRST: launches.fresh(ranks, engine, FIRST)})

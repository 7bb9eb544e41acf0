"""Whether FSDP2's ranks share a job's weights evenly, at its own size and at a toy's."""

from dataclasses import replace

import pytest
from recipe_samples import ACTOR, DEFECTS, MODEL, PPO, SOUND, catalogue, job_of, read_job

from ascend_hil.defects.triggers import Trigger
from ascend_hil.errors import NotCovered
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.published import published
from ascend_hil.models.rows import leave_a_short_shard, rows_of
from ascend_hil.models.shrinking import Scale, narrowed
from ascend_hil.recipe.layout import Perhaps, offloads_a_short_shard, uneven_shards
from ascend_hil.recipe.plan_runner import PlanRunner, job_for
from ascend_hil.recipe.roles import REF, Role, policy_of
from ascend_hil.recipe.shrinking import small_training

FSDP = f"{ACTOR}.fsdp_config"
OFFLOADS = [*SOUND, f"{FSDP}.param_offload=True"]


@pytest.mark.parametrize(
    ("rows", "ranks", "short"), [(1023, 2, True), (1024, 2, False), (48, 64, False), (6, 4, False)]
)
def test_only_a_shard_that_is_short_and_not_empty_counts(rows, ranks, short):
    assert leave_a_short_shard([rows], ranks) is short


@pytest.mark.parametrize(
    ("model", "more", "uneven"),
    [
        ("27B", ["trainer.nnodes=2"], False),
        ("27B", ["trainer.nnodes=8"], True),
        ("27B", ["trainer.nnodes=8", f"{FSDP}.fsdp_size=16"], False),
        ("27B", ["trainer.nnodes=8", f"{ACTOR}.ulysses_sequence_parallel_size=4"], True),
        ("27B", ["trainer.nnodes=8", f"{ACTOR}.strategy=fsdp"], False),
        ("27B", [f"{MODEL}.lora_rank=20"], True),
        ("2B", ["trainer.nnodes=8"], False),
        ("Qwen3-8B", ["trainer.nnodes=8"], False),
        ("Qwen3-8B", ["trainer.nnodes=3"], True),
        ("Qwen2.5-VL-7B", [], True),
        ("Mistral-7B-v0.1", ["trainer.nnodes=3"], True),
        ("Mistral-7B-v0.1", ["trainer.n_gpus_per_node=1"], False),
    ],
)
def test_shards_are_judged_at_the_jobs_own_size(model, more, uneven):
    assert uneven_shards(policy_of(job_of(*SOUND, *more)), published(model)) is uneven


def test_critic_has_shards_of_its_own():
    job = job_of(*SOUND, *PPO, "trainer.nnodes=8", "critic.strategy=fsdp2", "critic.fsdp.fsdp_size=8")
    assert [uneven_shards(Role(job, name), published("27B")) for name in ("actor", "critic")] == [True, False]


def test_what_the_input_does_not_show_is_not_taken_as_even():
    role, config = policy_of(job_of(*SOUND)), published("Qwen3-8B").config
    unknown = [
        (role, published("Mistral-7B-v0.1")),
        (role, ModelInfo.of({key: value for key, value in config.items() if key != "intermediate_size"})),
        (role, replace(published("27B"), family="")),  # a critic whose path says nothing
        (policy_of(job_of("engine.strategy=fsdp2")), published("27B")),  # only torchrun knows its ranks
    ]
    assert all(isinstance(uneven_shards(*each), Perhaps) for each in unknown)


def test_defect_is_possible_where_the_shards_are_not_known():
    defect = replace(DEFECTS[0], affects=({"verl": ">=0.9.1"},), triggers=(Trigger(("uneven_shards",)),))
    [met] = catalogue("Mistral-7B-v0.1", [defect]).met_by(job_of(*SOUND))
    assert met.only_with == "a weight whose rows 8 ranks cannot share evenly"


@pytest.mark.parametrize("more", [[], [f"{ACTOR}.ulysses_sequence_parallel_size=2"]], ids=["2ranks", "4ranks"])
@pytest.mark.parametrize(("nodes", "uneven"), [(2, False), (8, True)])
def test_toy_is_as_uneven_as_the_job(nodes, uneven, more):
    plan = read_job(*OFFLOADS, f"trainer.nnodes={nodes}", *more).plan
    toys = [(small.job, plan.catalogue.shape, job_for(small, plan, None).model.shapes) for small in plan.training]
    assert {offloads_a_short_shard(*each) for each in toys} == {uneven}


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("model", ["Qwen2.5-7B", "Qwen3-30B-A3B", "Qwen3-Next-80B", "Qwen3-VL-8B", "DeepSeek-V3"])
def test_toy_of_another_family_is_uneven_only_when_asked(model, uneven):
    rows = rows_of(ModelInfo.of(narrowed(published(model).config, Scale(experts=8, uneven=uneven))))
    assert [leave_a_short_shard(rows, ranks) for ranks in (2, 4)] == [uneven] * 2


def test_launch_that_alone_would_offload_a_short_shard_is_a_gap():
    plan = read_job(*OFFLOADS, f"{MODEL}.lora_rank=7").plan  # 8 ranks hold a row each, and 2 hold 4 and 3
    assert not plan.has_uneven_shards
    small = small_training(plan.job, plan.catalogue.shape, plan.training[0].axes | {"dp": 2, "shards": 2})
    with pytest.raises(NotCovered, match="uneven shards"):
        PlanRunner(plan, None, None, None, None).training(small)


@pytest.mark.parametrize(
    ("job", "met"),
    [
        ([*OFFLOADS, "trainer.nnodes=8"], True),
        ([*OFFLOADS, "trainer.nnodes=2"], False),
        ([*OFFLOADS, "trainer.nnodes=8", f"{FSDP}.offload_policy=True"], False),
        ([*SOUND, "trainer.nnodes=8", f"{ACTOR}.use_kl_loss=True", f"{REF}.fsdp_config.param_offload=True"], False),
    ],
    ids=["64", "16", "offload_policy", "reference"],
)
def test_only_a_job_whose_short_shards_verl_offloads_is_told_of_it(job, met):
    assert ("verl-fsdp2-offload-reads-too-early" in catalogue().certain_in(job_of(*job))) is met

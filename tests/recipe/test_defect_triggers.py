"""A defect's conditions, held to the cases of the checks that show it and of those that do not."""

import importlib
from dataclasses import replace
from functools import cache, partial

import pytest
from recipe_samples import ACTOR, CONFIGS, DEFECTS, MODEL, ON_MEGATRON, ROLLOUT, SOUND, catalogue, job_of

from ascend_hil.defects.triggers import Trigger
from ascend_hil.models.published import published
from ascend_hil.paths import root
from ascend_hil.recipe.defect_matches import fact
from ascend_hil.recipe.job import JobConfig
from ascend_hil.recipe.roles import Role, policy_of
from ascend_hil.rollout.policies import SQUARE_EXPERTS
from ascend_hil.training.cases import Case, CriticCase
from ascend_hil.training.effects import Toggle
from tools.options.usage import settings

TRIGGERED = {defect.id: defect for defect in DEFECTS if defect.triggers}
# What a check's rank program does, where a job would be configured to.
DONE_BY_RANKS = {
    "test_saved_hf_model": {f"{ACTOR}.checkpoint.save_contents": ["hf_model"]},
    "test_forward_pass_uses_the_weights": {"trainer.v1.trainer_mode": "separate_async"},
    "megatron/test_ways_out.py::test_merged": {
        f"{ACTOR}.megatron.use_dist_checkpointing": True,
        f"{ACTOR}.checkpoint.save_contents": ["model"],
    },
}
ENGINE, CORRECTION = f"{ROLLOUT}.checkpoint_engine", "algorithm.rollout_correction"
# These checks have no case of a training job. Each line is a job that does what its check does.
WITHOUT_A_CASE = {
    "transformers-saves-experts-split": [f"{ACTOR}.checkpoint.save_contents=[hf_model]", "trainer.save_freq=1"],
    "verl-hccl-rebuild-group": [f"{ENGINE}.backend=nccl", f"+{ENGINE}.engine_kwargs.nccl.rebuild_group=True"],
    "verl-delta-checksum-is-an-xor": [f"{ENGINE}.backend=delta_sharded"],
    "verl-fully-async-logs-late": ["actor_rollout_ref.hybrid_engine=False"],
    "verl-mooncake-casts": [f"{ENGINE}.backend=mooncake"],
    "verl-mooncake-relay-erases-an-ack": [f"{ENGINE}.backend=mooncake"],
    "verl-square-experts-transposed": [f"{ROLLOUT}.tensor_model_parallel_size=1"],
    "verl-host-weight-over-the-bucket": [f"{MODEL}.lora_rank=8"],
    "vllm-gathers-a-whole-adapter": [f"{MODEL}.lora_rank=8"],
    "vllm-ascend-lora-refuses-shared-experts": [f"{MODEL}.lora_rank=8"],
    "vllm-ascend-a5-has-no-lora-kernels": [f"{MODEL}.lora_rank=64"],
    "verl-v1-counts-rejected-tokens": ["algorithm.rollout_correction.rollout_rs=token_k1"],
    "verl-bypass-ignores-rejection": [f"{CORRECTION}.bypass_mode=True", f"{CORRECTION}.rollout_rs=token_k1"],
    "verl-v1-estimators-lack-inputs": ["algorithm.adv_estimator=remax"],
    "verl-separate-async-logs-flush": [
        "trainer.v1.trainer_mode=separate_async",
        "actor_rollout_ref.hybrid_engine=False",
    ],
    "verl-adaptive-kl-is-not-saved": [
        *("algorithm.use_kl_in_reward=True", "algorithm.kl_ctrl.type=adaptive", "trainer.save_freq=1")
    ],
    "verl-ignores-older-reward-keys": ["reward_model.reward_manager=dapo"],
    "verl-repetition-penalty-ignored": [f"+{ROLLOUT}.repetition_penalty=1.2"],
    "verl-sft-cuts-the-wrong-side": ["engine.strategy=fsdp2", "data.truncation=left"],
    "verl-filter-measures-other-pictures": ["data.filter_overlong_prompts=True"],
    "vllm-ascend-ignores-logprobs-mode": [f"{ROLLOUT}.temperature=0.8", f"{CORRECTION}.rollout_is=token"],
    "torch-npu-gelu-is-tanh": [],
    "torch-npu-gelu-is-tanh-on-a5": [],
}


# Those of the `models` area, each with a published model and a job that does what its check does.
PACKED, TP2 = f"{ACTOR}.ppo_micro_batch_size_per_gpu=4", f"{ACTOR}.megatron.tensor_model_parallel_size=2"
OF_A_FAMILY = {
    "verl-overlapped-gather-exports-stale-weights": (
        "Qwen3-8B",
        "model_engine=megatron",
        f"+{ACTOR}.megatron.override_ddp_config.overlap_param_gather=True",
    ),
    "verl-next-linear-attention-is-not-patched": ("Qwen3-Next-80B", *SOUND, PACKED),
    "verl-vl-experts-exported-transposed": ("Qwen3-VL-30B", *SOUND),
    "verl-qwen2-vl-needs-a-picture": ("Qwen2.5-VL-3B", *SOUND),
    "verl-qwen2-vl-packs-only-bf16": (
        "Qwen2.5-VL-3B",
        *SOUND,
        f"+{ACTOR}.fsdp_config.mixed_precision.param_dtype=fp32",
    ),
    "transformers-sparse-attention-sees-the-future": (
        "GLM-5",
        *SOUND,
        f"+{MODEL}.override_config.attn_implementation=sdpa",
    ),
    "transformers-sparse-attention-has-no-flash": ("GLM-5", *SOUND),
    "transformers-npu-attention-has-no-window": ("Mistral-7B-v0.1", *SOUND, "data.max_response_length=8192"),
    "bridge-latent-attention-gets-yarn": ("Moonlight-16B", *ON_MEGATRON),
    "mindspeed-shared-experts-overlap": ("Moonlight-16B", *ON_MEGATRON, TP2),
    "mindspeed-duplicated-weight-in-the-norm": ("DeepSeek-V3", *ON_MEGATRON, TP2),
    "mindspeed-latent-attention-patch": (
        "Moonlight-16B",
        *ON_MEGATRON,
        f"+{ACTOR}.megatron.override_transformer_config.multi_latent_attention=True",
    ),
    "verl-padded-mask-meets-causal-mode": ("Qwen3-8B", *ON_MEGATRON),
}


def cases_of(check, names):
    """The end of each id, with the case that is its parameter or that the check's body names."""
    named = [names[each] for each in check.__code__.co_names if isinstance(names.get(each), Case)]
    marks = [mark for mark in getattr(check, "pytestmark", []) if mark.name == "parametrize"]
    for each in marks[0].args[1] if marks else [""]:
        if isinstance(each, str):
            yield from ((each, case) for case in named)
        elif hasattr(each, "id"):
            case = each.values[0]
            yield (
                each.id,
                case.without if isinstance(case, Toggle) and "etp" in each.id else getattr(case, "given", case),
            )


@cache
def parsed(override):
    """Hydra's parser is slow, and the cases have most of their overrides in common."""
    return settings([override])


def facts_of(check, case):
    given = {key: value for each in case.overrides for key, value in parsed(each).items()}
    given |= next((it for part, it in DONE_BY_RANKS.items() if part in check), {})
    groups = ("model_engine=megatron",) if given.pop("model_engine", None) else ()
    if not isinstance(case, Case):
        role = "critic" if any(key.startswith("critic.") for key in given) else "actor"
        return partial(fact, Role(JobConfig(CONFIGS, "ppo", settings=given), role), published("27B"))
    role = "critic" if isinstance(case, CriticCase) else "actor" if case.tiny_spec.trains else "ref"
    job = JobConfig(
        CONFIGS, "ppo", groups, given | {"trainer.n_gpus_per_node": case.setup.ranks, "trainer.save_freq": 1}
    )
    return partial(fact, Role(job, role), case.tiny_spec.model.info)


@pytest.fixture(scope="module")
def checks():
    files = [file for area in ("algorithm", "fsdp", "megatron") for file in root().glob(f"suites/{area}/test_*.py")]
    return [
        (check, case, facts_of(check, case))
        for file in files
        for names in [vars(importlib.import_module(f"suites.{file.parent.name}.{file.stem}"))]
        for name in names
        if name.startswith("test_")
        for words, case in cases_of(names[name], names)
        if hasattr(type(case), "overrides")
        for check in [f"{file.parent.name}/{file.name}::{name}[{'-'.join(filter(None, ['a5', words]))}]"]
    ]


@pytest.mark.parametrize("name", sorted(TRIGGERED.keys() - WITHOUT_A_CASE.keys() - OF_A_FAMILY.keys()))
def test_case_that_shows_a_defect_meets_its_conditions(name, checks):
    defect = TRIGGERED[name]
    showing = [(check, facts) for check, _, facts in checks if defect.shows_in(check)]
    assert showing
    assert [check for check, facts in showing if not any(each.holds(facts) for each in defect.triggers)] == []


@pytest.mark.parametrize("name", [name for name, defect in TRIGGERED.items() if defect.open])
def test_case_that_trains_right_is_not_certain_to_meet_it(name, checks):
    """Left out are the cases that avoid a defect as no job can: by another kernel, or with no linear attention."""
    defect = TRIGGERED[name]
    certain = [each for each in defect.triggers if not each.only_with]
    like_jobs = [
        (check, facts)
        for check, case, facts in checks
        if "/test_training.py" in check and getattr(case.setup, "delta_rule", "stock") == "stock"
        if "linear_attention" in case.tiny_spec.model.config["text_config"]["layer_types"]
    ]
    meeting = [check for check, facts in like_jobs if any(each.holds(facts) for each in certain)]
    assert like_jobs and [check for check in meeting if not defect.shows_in(check)] == []


@pytest.mark.parametrize("name", WITHOUT_A_CASE)
def test_job_that_does_what_a_check_does_meets_its_conditions(name):
    text = SQUARE_EXPERTS.config["text_config"]
    shape = replace(published("35B"), hidden=text["hidden_size"], expert_size=text["moe_intermediate_size"])
    is_sft = WITHOUT_A_CASE[name][:1] == ["engine.strategy=fsdp2"]
    facts = partial(fact, policy_of(job_of(*([] if is_sft else SOUND), *WITHOUT_A_CASE[name])), shape)
    assert any(each.holds(facts) for each in TRIGGERED[name].triggers)


@pytest.mark.parametrize(
    ("expert_size", "tp", "dp", "ep", "meets"),
    [
        *((1024, 1, 1, 1, True), (1024, 2, 1, 1, True), (1024, 4, 1, 1, False), (1024, 4, 1, 4, True)),
        *((2048, 1, 1, 1, False), (2048, 1, 2, 1, True), (1024, 2, 2, 1, False)),
    ],
)
def test_either_square_matrix_of_an_expert_meets_the_loaders_defect(expert_size, tp, dp, ep, meets):
    sizes = {"tensor_model": tp, "data": dp, "expert": ep}
    job = job_of(*SOUND, *(f"{ROLLOUT}.{axis}_parallel_size={size}" for axis, size in sizes.items()))
    facts = partial(fact, policy_of(job), replace(published("35B"), hidden=1024, expert_size=expert_size))
    assert TRIGGERED["verl-square-experts-transposed"].triggers[0].holds(facts) is meets


@pytest.mark.parametrize(
    "name", [name for name, defect in TRIGGERED.items() if any(it.avoid for it in defect.triggers)]
)
def test_each_remedy_ends_its_conditions(name, checks):
    defect = TRIGGERED[name]
    jobs = [facts.args for check, _, facts in checks if defect.shows_in(check)][:3]
    if name in OF_A_FAMILY:
        model, *job = OF_A_FAMILY[name]
        jobs = [(policy_of(job_of(*job)), published(model))]
        assert any(each.holds(partial(fact, *jobs[0])) for each in defect.triggers)
    jobs = jobs or [(policy_of(job_of(*SOUND, *WITHOUT_A_CASE[name])), catalogue().shape)]
    for role, shape in jobs:
        facts = partial(fact, role, shape)
        for trigger in (each for each in defect.triggers if each.holds(facts)):
            for remedy in trigger.remedies(facts):
                job = role.job.with_settings({role.key(key): value for key, value in remedy.items()})
                assert not trigger.holds(partial(fact, Role(job, role.name), shape)), remedy


_BETAS, _ADAM = f"{ACTOR}.optim.betas=[0.9,0.95]", f"+{ACTOR}.optim.override_optimizer_config.adam"
_CLIP, _MERGED = f"{ACTOR}.clip_ratio=0.1", [f"{MODEL}.lora_rank=8", f"{MODEL}.lora.merge=True"]
_CUSTOM, _NO_VISION = "custom_reward_function", f"{MODEL}.exclude_modules='.*visual.*'"
_DISTILLED = ["distillation.enabled=True", "distillation.distillation_loss.use_policy_gradient=True"]
_FROZEN = [f"{ACTOR}.freeze_vision_tower=True", f"{MODEL}.lora_rank=8"]


@pytest.mark.parametrize(
    ("name", "job", "is_met"),
    [
        ("verl-clip-ratio-ignored", [*SOUND, _CLIP, f"{ACTOR}.clip_ratio_high=0.28"], True),
        ("verl-clip-ratio-ignored", [*SOUND, _CLIP, f"{ACTOR}.clip_ratio_low=0.1"], True),
        ("verl-clip-ratio-ignored", [*SOUND, f"{ACTOR}.clip_ratio_high=0.28"], False),
        ("verl-megatron-ignores-betas", [*ON_MEGATRON, _BETAS, f"{_ADAM}_beta1=0.9"], True),
        ("verl-megatron-ignores-betas", [*ON_MEGATRON, _BETAS, f"{_ADAM}_beta2=0.95"], False),
        ("verl-ignores-older-reward-keys", [*SOUND, "custom_reward_function.name=mine"], True),
        ("verl-ignores-older-reward-keys", [*SOUND, "sandbox_fusion.url=somewhere"], True),
        ("verl-ignores-older-reward-keys", [*SOUND, "reward.custom_reward_function.name=mine"], False),
        ("verl-ignores-older-reward-keys", [*SOUND, f"reward.{_CUSTOM}.path=a.py", f"{_CUSTOM}.path=b.py"], True),
        ("verl-ignores-older-reward-keys", [*SOUND, f"+{_CUSTOM}.reward_kwargs.scale=2"], True),
        ("verl-clip-ratio-ignored", [*SOUND, *_DISTILLED, "distillation.distillation_loss.clip_ratio=0.1"], True),
        ("verl-clip-ratio-ignored", [*SOUND, *_DISTILLED], False),
        ("verl-freeze-vision-tower-ignored", [*SOUND, *_FROZEN, _NO_VISION, f"{MODEL}.lora_adapter_path=/a"], True),
        ("verl-freeze-vision-tower-ignored", [*ON_MEGATRON, *_FROZEN, _NO_VISION, f"{MODEL}.lora.rank=8"], True),
        ("verl-fsdp2-merge-skips-the-root", [*SOUND, *_MERGED, _NO_VISION, f"{MODEL}.lora_adapter_path=/a"], True),
        ("verl-freeze-vision-tower-ignored", [*SOUND, *_FROZEN, f"{MODEL}.exclude_modules=lm_head"], True),
        ("verl-freeze-vision-tower-ignored", [*SOUND, *_FROZEN, f"{MODEL}.exclude_modules='.*visual.*'"], False),
        ("verl-fsdp2-merge-skips-the-root", [*SOUND, *_MERGED, f"{MODEL}.exclude_modules=lm_head"], True),
        ("verl-fsdp2-merge-skips-the-root", [*SOUND, *_MERGED, f"{MODEL}.exclude_modules='.*visual.*'"], False),
    ],
)
def test_half_of_a_remedy_does_not_end_a_defect(name, job, is_met):
    assert (name in {each.defect.id for each in catalogue().met_by(job_of(*job))}) is is_met


@pytest.mark.parametrize(
    ("when", "avoid", "words"),
    [((), (), "needs a condition"), (("tp >= 2",), (), "is no condition"), (("tp > 1",), ("tp",), "is no override")],
)
def test_malformed_condition_is_refused(when, avoid, words):
    with pytest.raises(ValueError, match=words):
        Trigger(when, avoid)


def test_unknown_generation_is_refused():
    with pytest.raises(ValueError, match="generations must be"):
        Trigger(("trains",), generations=("A5",))


@pytest.mark.parametrize(("generation", "met"), [("a5", [""]), ("a3", []), ("other", ["an A5"])])
def test_trigger_holds_only_on_its_generations(generation, met):
    triggers = (Trigger(("trains",), generations=("a5",)),)
    defect = replace(DEFECTS[0], affects=({"verl": ">=0.9.1"},), triggers=triggers)
    on_this_node = replace(catalogue(defects=[defect]), generation=generation)
    assert [each.only_with for each in on_this_node.met_by(job_of(*SOUND))] == met

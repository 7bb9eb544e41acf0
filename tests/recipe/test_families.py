"""Which model a job has, and that a defect is named only for a model that has its trait."""

import json
import re
from dataclasses import replace

import pytest
from recipe_samples import (
    ACTOR,
    DEFECTS,
    MODEL,
    ON_MEGATRON,
    READER,
    ROLLOUT,
    SOUND,
    best_answer,
    given_job,
    read_job,
    request_of,
    static_answer,
)

from ascend_hil.errors import HilError
from ascend_hil.models.checkpoint import read_checkpoint
from ascend_hil.models.info import with_text
from ascend_hil.models.published import published
from ascend_hil.models.shrinking import narrowed
from ascend_hil.models.tiny import TinyModel
from ascend_hil.recipe.plan_runner import job_for, setup_for

PACKED = [*SOUND, f"{ACTOR}.ppo_micro_batch_size_per_gpu=4"]


def defects_of(model, *job):
    return [
        each.id for each in best_answer(*job, f"{MODEL}.path=/models/{model}", like=None).defects if not each.only_with
    ]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/models/Qwen2.5-7B-Instruct", "Qwen2.5-7B"),
        ("Qwen/Qwen3-8B/", "Qwen3-8B"),
        ("${ROOT}/Qwen3-30B-A3B-Instruct-2507", "Qwen3-30B-A3B"),
        ("/qwen2.5-runs/qwen3_5_9b", "Qwen3.5-9B"),
        ("/models/qwen3-0_6b", "Qwen3-0.6B"),
        ("/models/Meta-Llama-3.1-8B-Instruct", "Llama-3.1-8B"),
        ("/models/DeepSeek-V3-bf16", "DeepSeek-V3"),
    ],
)
def test_path_that_ends_in_a_published_name_needs_no_like(path, name):
    assert READER.at(path, None).name == name


@pytest.mark.parametrize(
    ("path", "like"),
    [
        ("/ckpt/qwen3_8b/global_step_10/actor/huggingface", "Qwen3-8B"),
        ("/cache/models--Qwen--Qwen3-30B-A3B/snapshots/0a1b", "Qwen3-30B-A3B"),
        ("/qwen3.5-runs/DeepSeek-R1-Distill-Qwen-7B", "Qwen2.5-7B"),
        ("/models/Qwen3.6-9B", "9B"),
        ("/models/mine-9b-sft", "9B"),
        ("/LLaMA-Factory/saves/mine", "9B"),
        ("/models/Mistral-7B-sft", "Mistral-7B-v0.1"),
    ],
)
def test_like_is_believed_where_the_path_agrees(path, like):
    assert READER.at(path, published(like)) == published(like)


@pytest.mark.parametrize(
    ("path", "like", "words"),
    [
        ("/models/Qwen3.5-9B-GPTQ-Int4", "9B", "quantised"),
        ("/models/Qwen3.5-9B-w8a8", "9B", "quantised"),
        ("/cache/Qwen3-8B-FP8/snapshots/abc", "Qwen3-8B", "quantised"),
        ("ibm-granite/granite-3.3-8b-instruct", "Llama-3.1-8B", "another family"),
        ("/models/Qwen3.6-27B", "9B", r"path says Qwen3\.5 of 27B.*--like Qwen3\.5-27B"),
        ("/models/Qwen3.5-35B-A3B", "2B", r"--like says Qwen3\.5-2B, and the model's path says Qwen3\.5-35B-A3B"),
        ("/models/Qwen2.5-7B-Instruct", "9B", r"path says Qwen2\.5-7B"),
        ("/models/Qwen3-VL-8B-sft", "Qwen3-8B", "path says Qwen3-VL of 8B"),
        ("/models/Seed-OSS-36B-Instruct/", "Qwen3-32B", "another family of 36B.*config.json"),
        ("/models/Mistral-8B", "Llama-3.1-8B", "another family"),
        ("/models/Moonlight-16B-A3B-sft", "DeepSeek-V3", "Moonlight-16B-A3B"),
        ("/models/Qwen3-8B-sft", None, r"Use --like Qwen3-8B\."),
        ("/models/mine", None, "Add --like NAME"),
        ("/models/mine", "Qwen3-9B", "no model that we know.*Qwen3-8B"),
    ],
)
def test_model_that_is_unknown_or_contradicted_is_refused(path, like, words):
    with pytest.raises(HilError, match=words):
        READER.at(path, like and published(like))


@pytest.mark.parametrize(
    ("changes", "like", "words"),
    [
        ({"quantization_config": {"quant_method": "fp8"}}, None, "is quantised"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "own.Config"}}, None, "needs remote code"),
        ({"model_type": "mine"}, None, "has no model of the type 'mine'"),
        ({"architectures": ["Qwen3ForSequenceClassification"]}, None, "no head that generates text"),
        ({"num_hidden_layers": "many"}, None, "has no num_hidden_layers"),
        ({}, "Qwen3-4B", "config.json says Qwen3-8B"),
        ({}, "Llama-3.1-8B", "config.json says Qwen3-8B"),
    ],
)
def test_config_that_cannot_be_checked_is_refused(tmp_path, changes, like, words):
    (tmp_path / "config.json").write_text(json.dumps(published("Qwen3-8B").config | changes))
    with pytest.raises(HilError, match=words):
        READER.at(str(tmp_path), like and published(like))


def test_path_that_no_shell_has_expanded_is_refused():
    with pytest.raises(HilError, match="was not expanded"):
        request_of(*SOUND, f"{MODEL}.path=$MODEL_PATH", like=None)


@pytest.mark.parametrize(
    ("path", "words"), [("/models/Qwen3-4B", "is Qwen3-4B"), ("google/gemma-3-27b-it", "is one of 27B")]
)
def test_weights_of_another_model_than_the_jobs_are_refused(tmp_path, path, words):
    weights = read_checkpoint(TinyModel().folder(tmp_path))
    assert READER.of_job(given_job(*SOUND, f"{MODEL}.path=/models/mine"), None, weights)[0].hidden == 64
    with pytest.raises(HilError, match=f"--model is a Qwen3.5 of 4 layers, and the job's model {words}"):
        READER.of_job(given_job(*SOUND, f"{MODEL}.path={path}"), None, weights)


def test_dropout_is_a_gap(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(published("Qwen3-8B").config | {"attention_dropout": 0.1}))
    [gap] = best_answer(*SOUND, f"{MODEL}.path={tmp_path}", like=None).not_checked
    assert gap.startswith("the model's dropout")


def test_config_json_outranks_the_name_of_its_folder(tmp_path):
    (folder := tmp_path / "Qwen3-8B").mkdir()
    job = [*PACKED, f"{MODEL}.path={folder}"]
    (folder / "config.json").write_text(json.dumps(TinyModel(experts=4, tied=True, attention_interval=1).config))
    shape = request_of(*job, like=None).catalogue.shape
    assert (shape.experts, shape.tied, shape.mtp, shape.linear_attention) == (4, True, False, False)
    assert "verl-packed-state-leak" not in [each.id for each in best_answer(*job, like=None).defects]


def test_like_agrees_with_a_model_that_was_cut_to_fewer_layers(tmp_path):
    like = published("Qwen3-30B-A3B")
    (tmp_path / "config.json").write_text(json.dumps(with_text(like.config, {"num_hidden_layers": 12})))
    assert READER.at(str(tmp_path), like).name == "a Qwen3 of 12 layers"


@pytest.mark.parametrize(
    ("model", "job", "defects"),
    [
        ("Qwen3-8B", PACKED, []),
        ("Qwen3-8B", [*PACKED, f"{ACTOR}.ulysses_sequence_parallel_size=2"], []),
        ("Qwen3-8B", [*PACKED, f"{ACTOR}.clip_ratio=0.1"], ["verl-clip-ratio-ignored"]),
        ("Qwen3.5-9B", PACKED, ["verl-packed-state-leak"]),
        ("Qwen3-Next-80B-A3B", PACKED, ["verl-next-linear-attention-is-not-patched"]),
        ("Qwen3-Next-80B-A3B", SOUND, []),
        ("Mistral-7B-v0.1", SOUND, []),
        ("Mistral-7B-v0.1", [*SOUND, "data.max_response_length=8192"], ["transformers-npu-attention-has-no-window"]),
    ],
)
def test_model_meets_only_the_defects_of_its_traits(model, job, defects):
    assert defects_of(model, *job) == defects


def test_layout_is_held_to_the_models_own_sizes():
    seven = [*SOUND, f"{ROLLOUT}.tensor_model_parallel_size=7", "trainer.n_gpus_per_node=7", f"{ROLLOUT}.n=7"]
    assert defects_of("Qwen2.5-7B", *seven) == []
    with pytest.raises(HilError, match="32 attention heads"):
        defects_of("Qwen3-8B", *seven)
    with pytest.raises(HilError, match="Qwen3-8B is dense"):
        defects_of("Qwen3-8B", *ON_MEGATRON, f"{ACTOR}.megatron.expert_model_parallel_size=8")


@pytest.mark.parametrize(("trusted", "verdict"), [(True, "partly_checked"), (False, "right")])
def test_model_whose_own_code_would_run_is_never_right(trusted, verdict):
    job = [*SOUND, f"{MODEL}.trust_remote_code={trusted}"]
    assert best_answer(*job, like="Moonlight-16B-A3B").verdict == verdict


@pytest.mark.parametrize(("longest", "window"), [(512, None), (8192, 16)])
def test_toy_has_a_short_window_only_if_the_job_outgrows_its_own(longest, window):
    plan, scales = read_job(*SOUND, f"data.max_response_length={longest}", like="Mistral-7B-v0.1").plan, []
    job_for(plan.training[0], plan, lambda scale: scales.append(scale) or TinyModel())
    assert [each.window for each in scales] == [window]


@pytest.mark.parametrize(("model", "avoid"), [("Qwen3-VL-8B", [("data.image_patch_size=16",)]), ("Qwen2.5-VL-7B", [])])
def test_filter_is_held_to_the_models_own_patch_size(model, avoid):
    met = static_answer(*SOUND, "data.filter_overlong_prompts=True", like=model).defects
    assert [each.avoid for each in met if each.id == "verl-filter-measures-other-pictures"] == avoid


def test_adapter_under_tensor_parallelism_stops_vllm_for_any_model():
    met = static_answer(*SOUND, f"{MODEL}.lora_rank=8", like="Llama-3.2-3B").defects
    assert "vllm-gathers-a-whole-adapter" in [each.id for each in met]


def test_defect_of_a_trait_asks_for_that_trait():
    about_a_model = re.compile(r"Qwen|GLM|linear.attention|GatedDeltaNet|vision|images|MTP|experts|MoE|router\b")
    triggers = [(it.id, trigger) for it in DEFECTS if about_a_model.search(it.title) for trigger in it.triggers]
    assert [name for name, it in triggers if not re.search(r"shape\.|square_experts|\bep > 1", str(it.when))] == []


@pytest.mark.parametrize(
    ("critic", "leaks"), [("/models/Qwen3.5-2B", True), ("/models/Qwen2.5-7B", False), ("/mine", False)]
)
def test_critic_has_the_defects_of_its_own_model(critic, leaks):
    job = [
        *SOUND,
        "algorithm.adv_estimator=gae",
        "critic.ppo_micro_batch_size_per_gpu=4",
        f"critic.model.path={critic}",
    ]
    assert ("verl-critic-packed-state-leak" in [each.id for each in best_answer(*job).defects]) == leaks


@pytest.mark.parametrize("name", ["397B", "397b-a17b", "Qwen/Qwen3.5-397B-A17B"])
def test_largest_published_size_is_known(name):
    shape = published(name)
    assert (shape.layers, shape.hidden, shape.heads, shape.kv_heads, shape.experts) == (60, 4096, 32, 2, 512)


@pytest.mark.parametrize("key", ["moe_intermediate_size", "intermediate_size"])
@pytest.mark.parametrize(
    ("size", "tp", "square"), [(2048, 2, True), (2048, 4, False), (8192, 4, True), (1024, 2, False)]
)
def test_rollouts_toy_has_a_square_expert_only_if_the_job_has(key, size, tp, square):
    """The toy may run on fewer ranks than the job."""
    shape = published("Qwen3-30B-A3B")  # with a hidden size of 2048
    config = {name: each for name, each in shape.config.items() if name != "moe_intermediate_size"} | {key: size}
    plan = read_job(*SOUND, f"{ROLLOUT}.tensor_model_parallel_size={tp}", like="Qwen3-30B-A3B").plan
    plan = replace(plan, catalogue=replace(plan.catalogue, shape=replace(shape, expert_size=size)))
    engine = setup_for(plan, lambda scale: narrowed(config, scale)).engine
    assert (engine.model["hidden_size"] * engine.tp / engine.model[key] in (1, 2)) is square

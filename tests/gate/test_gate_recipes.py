"""A policy's recipes, read with the installed verl."""

import importlib.util
import json
from dataclasses import replace

import pytest

from ascend_hil.cli import _recipes, main
from ascend_hil.cli._recipes import read_recipes
from ascend_hil.defects import load_defects
from ascend_hil.errors import HilError
from ascend_hil.gate.policy import Recipe, load_policy
from ascend_hil.models.published import published
from ascend_hil.paths import root
from ascend_hil.record.model import JobConditions, Outcome, Subject
from ascend_hil.report import allure_tool
from ascend_hil.subjects.provenance import describe
from tools.sample_runs import SILENT, lab_run, saved, with_result

VERL = describe("verl", [])
RUN = lab_run("a5", subjects=(VERL,))
ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
# GRPO on Qwen3.5-27B with FSDP2, on 16 devices and with one sequence in each micro-batch.
DENSE = f"""
algorithm.adv_estimator=grpo data.train_batch_size=64 data.filter_overlong_prompts=True
actor_rollout_ref.model.path=/models/Qwen3.5-27B actor_rollout_ref.model.use_remove_padding=True
{ACTOR}.strategy=fsdp2 {ACTOR}.ppo_mini_batch_size=16 {ACTOR}.ppo_micro_batch_size_per_gpu=1 {ACTOR}.use_kl_loss=True
{ACTOR}.fsdp_config.param_offload=True {ACTOR}.fsdp_config.offload_policy=True
actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=1 {ROLLOUT}.log_prob_micro_batch_size_per_gpu=1
{ROLLOUT}.name=vllm {ROLLOUT}.n=5 {ROLLOUT}.tensor_model_parallel_size=4 trainer.n_gpus_per_node=16 trainer.save_freq=5
"""
STACK = {"verl": "0.9.1", "transformers": "5.10.4", "torch": "2.13.0", "torch-npu": "2.10.0.post4", "slime": "0.3.1"}
STACK |= {"megatron-core": "0.18.2", "megatron-bridge": "0.5.1", "vllm": "0.23.0", "vllm-ascend": "0.23.0"}
UNNAMED = DENSE.replace("Qwen3.5-27B", "mine")


@pytest.fixture(autouse=True)
def verl_is_read_once(monkeypatch):
    monkeypatch.setattr(_recipes, "describe", lambda *_: VERL)


@pytest.fixture
def shipped(tmp_path):
    def shipped(text, **keys):
        (tmp_path / "job.txt").write_text(text)
        return read_recipes([Recipe(str(tmp_path / "job.txt"), **keys)], [RUN], [])

    return shipped


def can_be_met(shipped):
    stack = [Subject(name, version, "") for name, version in STACK.items()]
    present = (each.summary() for each in load_defects(root() / "suites") if each.present_where_installed(stack))
    return {each.id for each in present if each.changes_results and shipped.why_it_counts(RUN, "a3", each)}


def test_a_dense_job_on_fsdp_needs_few_waivers_and_more_once_it_packs(shipped):
    few = can_be_met(shipped(DENSE))
    assert {"torch-npu-gelu-is-tanh", "verl-filter-measures-other-pictures"} <= few and len(few) <= 5, few
    assert can_be_met(shipped(f"{DENSE} {ACTOR}.use_dynamic_bsz=True")) - few == {"verl-packed-state-leak"}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (DENSE, "ranks < 2"),
        (DENSE, "a_later_fact"),
        (DENSE, "shape.a_later_trait"),
        (DENSE, "own.a_renamed_option"),
        (DENSE.replace(f"{ROLLOUT}.name=vllm", ""), "rollout.name"),
        (f"{DENSE} data.max_response_length=$LENGTH", "data.max_response_length"),
        (f"{DENSE} 'data.max_response_length=${{oc.env:LENGTH,8}}'", "data.max_response_length"),
        (f"{DENSE} ~{ACTOR}.clip_ratio", "own.clip_ratio"),
        ("engine.strategy=fsdp2 model.path=/models/Qwen3.5-27B", "ranks"),
    ],
)
def test_what_a_recipe_does_not_show_is_not_guessed(shipped, text, name):
    assert shipped(text).jobs[0].models[0](name) is None


def test_a_way_to_meet_a_defect_counts_though_an_older_record_lacks_it(shipped):
    with_ulysses = shipped(f"{DENSE} {ACTOR}.ulysses_sequence_parallel_size=2")
    [leak] = (each for each in with_ulysses.known if each.id == "verl-packed-state-leak")
    assert with_ulysses.why_it_counts(RUN, "a3", replace(leak, triggers=leak.triggers[:1]))


def test_a_critic_of_an_unknown_model_may_have_any_trait(shipped):
    critic = "critic.enable=True critic.model.path=/models/other critic.ppo_mini_batch_size=16"
    policy, _, critic = shipped(f"{DENSE} {critic}").jobs[0].models
    assert (policy("shape.vision"), critic("shape.vision"), critic("role == actor")) == (True, None, False)


def test_another_engine_proves_nothing(shipped):
    assert shipped(DENSE.replace("=fsdp2", "=veomni")).jobs[0].models == ()


@pytest.mark.parametrize("model", ["", "config.json"])
def test_the_model_comes_from_a_name_or_a_config(shipped, tmp_path, model):
    (tmp_path / "config.json").write_text(json.dumps(published("Qwen3-8B").config))
    assert shipped(UNNAMED, model=str(tmp_path / model)).jobs[0].models[0]("shape.family == Qwen3")
    assert shipped(UNNAMED, like="27B").jobs[0].models[0]("shape.family == Qwen3.5")


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        ("", {}, "empty"),
        (UNNAMED, {}, "`like`"),
        (DENSE, {"model": "nowhere"}, "no config.json"),
        (f"{DENSE} trainer.nodes=2", {}, "trainer.nnodes"),
        (f"{DENSE} {ACTOR}.use_dynamic_bsz=$DYNAMIC", {}, "not expanded"),
        (f"{DENSE} trainer.n_gpus_per_node=6", {}, "impossible"),
    ],
)
def test_a_recipe_that_cannot_be_read_is_one_error_that_names_it(shipped, text, keys, cause):
    with pytest.raises(HilError, match=rf"job\.txt.*{cause}"):
        shipped(text, **keys)


@pytest.mark.parametrize("name", ["absent.txt", "no\0name.txt"])
def test_a_file_that_cannot_be_opened_is_one_error(tmp_path, name):
    with pytest.raises(HilError, match="cannot read the recipe"):
        read_recipes([Recipe(str(tmp_path / name))], [RUN], [])


@pytest.mark.parametrize(
    "listed",
    [
        'recipes = "jobs/A.txt"',
        "recipes = ['jobs\\A.txt']",
        'recipes = [{ file = "jobs/A.txt" }]',
        '[[recipes]]\nfile = "jobs/A.txt"',
        '[recipes]\nfile = "jobs/A.txt"',
    ],
)
def test_recipes_are_found_beside_the_policy(tmp_path, listed):
    (tmp_path / "policy.toml").write_text(listed)
    assert load_policy(str(tmp_path / "policy.toml")).recipes == (Recipe(str(tmp_path / "jobs/A.txt")),)


@pytest.fixture
def command(tmp_path, capsys):
    (tmp_path / "job.txt").write_text(DENSE)
    (tmp_path / "policy.toml").write_text('generations = "a5"\nareas = "ipc"\nrecipes = "job.txt"')
    defect = replace(SILENT, triggers=(JobConditions(("backend == megatron",), ("a5",)),))

    def command(name, run=RUN):
        run = with_result(replace(run, defects=(defect,)), "step", Outcome.KNOWN_DEFECT, defect="leak")
        status = main([name, str(saved(run, tmp_path / "run")), f"--policy={tmp_path / 'policy.toml'}"])
        return status, "".join(capsys.readouterr())

    return command


def test_the_gate_and_the_page_both_read_the_recipes(command, tmp_path, monkeypatch):
    monkeypatch.setattr(allure_tool, "has_packages", lambda: False)
    assert "1 silent defect that no listed recipe can meet" in command("gate")[1]
    assert "only for these recipes: job.txt" in command("report")[1]
    assert "No listed recipe can meet these" in (tmp_path / "run/index.html").read_text(encoding="utf-8")


def test_a_machine_without_the_tested_verl_is_told_what_it_needs(command, monkeypatch):
    status, error = command("gate", lab_run("a5"))
    assert status == 2 and "commit 111111111111" in error and "--verl=PATH" in error
    monkeypatch.setattr(_recipes, "describe", lambda *_: None)
    assert "none is here" in command("gate")[1]
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert "pip install hydra-core" in command("gate")[1]

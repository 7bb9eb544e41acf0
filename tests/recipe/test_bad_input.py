"""Each line of the input is used or refused, names are held to verl's own, and oversized input is refused unread."""

import json
import re
import shutil
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from recipe_samples import ACTOR, CONFIGS, MODEL, ROLLOUT, SOUND, VARIABLES, job_of, request_of, static_answer

from ascend_hil.cli import main
from ascend_hil.errors import HilError
from ascend_hil.globs import matches_any
from ascend_hil.models.tiny import TinyModel
from ascend_hil.recipe.composing import job_from
from ascend_hil.recipe.job import WITHHELD, composed
from ascend_hil.recipe.keys import registered
from ascend_hil.recipe.paste import Paste, read_paste
from ascend_hil.recipe.values import value_table, without_secrets

DATA = Path(__file__).parent / "data"
START = "python3 -m verl.trainer.main_ppo"
LIST, COMMAND = "\n".join(SOUND), f"{START} {' '.join(SOUND)}"
PART = "algorithm:\n  adv_estimator: grpo\ntrainer:\n  nnodes: 2\n"
PRINTED = OmegaConf.to_yaml(composed(CONFIGS, "ppo_trainer", SOUND))
EPOCHS = f"{ACTOR}.ppo_epochs"


def refusal(*overrides, **options):
    with pytest.raises(HilError) as raised:
        request_of(*overrides, **options)
    assert "\n" not in str(raised.value) and len(str(raised.value)) < 500
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "defects"),
    [
        ("defaults-megatron.yaml", ["verl-flash-attention-default-is-lost"]),
        ("dotted.yaml", ["verl-ulysses-refuses-linear-attention"]),
        ("list-fw-one.txt", ["verl-ulysses-refuses-linear-attention"]),
        ("list-spaces-one.txt", ["verl-ulysses-refuses-linear-attention"]),
        ("env.txt", ["PYTORCH_NPU_ALLOC_CONF=expandable_segments:True", "VLLM_ASCEND_ENABLE_NZ=1"]),
    ],
)
def test_file_is_judged_with_all_its_settings(name, defects):
    answer = static_answer(text=(DATA / name).read_text(encoding="utf-8"))
    assert ([each.id for each in answer.defects if not each.only_with], answer.exit_status) == (defects, 1)


@pytest.mark.parametrize(
    "text",
    [
        f"{LIST}\n{EPOCHS}= 3",
        f"{LIST}\n- {EPOCHS} = 3",
        f"ARGS=({EPOCHS}=3\n{LIST}\n)",
        f"{EPOCHS}: 3",
        f"{EPOCHS}: 3\n\n# the rest\n{PART}",
        f"actor_rollout_ref: {{actor: {{ppo_epochs: 3}}}}\n{PART}",
        f"---\nactor_rollout_ref:\n  actor.ppo_epochs: 3\n{PART}",
        f"actor_rollout_ref:\n  actor:\n    ppo_epochs: 3\n{PART}overrides:\n  - trainer.nnodes=4",
        json.dumps({"overrides": SOUND, "actor_rollout_ref": {"actor": {"ppo_epochs": 3}}}),
        f"{LIST}\ntrainer.total_epochs=3\n{EPOCHS}=${{trainer.total_epochs}}",
        f"{COMMAND}\n  model_engine=megatron\n  {EPOCHS}=3".replace("strategy=fsdp2", "strategy=megatron"),
    ],
)
def test_setting_is_used(text):
    assert job_of(text=text).get(EPOCHS) == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{LIST}\n{EPOCHS} 3", "line 6 has a setting"),
        (f"{LIST}\nand three epochs", "line 6 cannot be read"),
        (f"{LIST}\n{EPOCHS}\uff1a3", "line 1 has a setting|line 6 has a setting"),
        (f"{LIST}\n{EPOCHS}: 3", "line 1 has a setting"),
        (f"{LIST}\ntrainer.nnodes=1; {EPOCHS}=3", "an override comes after the ;"),
        (f"{PART}{EPOCHS}=3", "line 5 has a setting"),
        (f"{PART}Critic:\n  enable: true", "line 5 cannot be read"),
        (f"{PART}{COMMAND}", "line 5 has a setting"),
        (f"{PART}trainer.nnodes: 4", "sets trainer.nnodes twice"),
        (f"{PART}actor_rollout_ref:\n  actor:\n    ppo_epochs\uff1a3", "is a section of the config"),
        (f"{PRINTED}{EPOCHS}=3", "has a setting"),
        (f"{EPOCHS}=3\n{PRINTED}", "line 1 has a setting"),
        (PRINTED.partition("\ntrainer:")[0], "cut short: it has no section trainer"),
        (f"defaults:\n  - my_base\n  - _self_\n{PART}", "entry 1 of `defaults`"),
        (f"defaults:\n  - _self_\n  - ppo_trainer\n{PART}", "entry 1 of `defaults`"),
        (f"{COMMAND}\nI also tried {EPOCHS}=3.", "line 2 has a setting"),
        (f"{COMMAND} 2>&1 {EPOCHS}=3", "an override comes after"),
        (f"{COMMAND} {EPOCHS} = 3", "is not an override"),
        (f"{COMMAND} --config-path=/mine --config-name=ppo_trainer", "not verl's own"),
        (f"{json.dumps(SOUND)}\n{EPOCHS}=3", "line 2 has a setting"),
        ('{"trainer": {"nnodes": 1, "nnodes": 2}}', "a key comes twice"),
        (
            f"Error executing job with overrides: {SOUND}\nError executing job with overrides: {SOUND[1:]}",
            "2 different",
        ),
        (f"{COMMAND} --config-dir=/mine", "--config-dir names config files"),
        (f"{COMMAND} > log.txt 2>&1 ${{MORE}}", "comes after the < or >"),
        (f"{COMMAND}\n{START} --config-name=mine", "2 different commands"),
        (json.dumps({"overrides": SOUND, "env_vars": {"A": "1"}}), "in no section"),
        (json.dumps({"overrides": SOUND, "algoritm": {"gamma": 0.5}}), "in no section"),
        (f"{COMMAND} trainer.resume_mode=none", "does not know the value of trainer.resume_mode"),
    ],
    ids=lambda each: each[-40:],
)
def test_what_is_not_used_is_refused(text, words):
    assert re.search(words, refusal(text=text))


def test_skipped_lines_of_a_script_are_counted():
    assert read_paste(f"#!/bin/bash\ncd /work\n{COMMAND}\necho done").notes == (
        "Skipped as holding no setting: 2 lines, from line 2 on.",
    )


@pytest.mark.parametrize(
    ("text", "is_harmed"),
    [
        (f"export VLLM_ASCEND_ENABLE_NZ=1\n{COMMAND}", True),
        (f"VLLM_ASCEND_ENABLE_NZ=1 \\\n{COMMAND}", True),
        (f"set -x; export VLLM_ASCEND_ENABLE_NZ=1\n{COMMAND}", True),
        (f"cd /a && export PYTORCH_NPU_ALLOC_CONF=expandable_segments:True\n{COMMAND}", True),
        (f'declare -x VLLM_ASCEND_ENABLE_NZ="1"\n{COMMAND}', True),
        (f"if true; then export VLLM_ASCEND_ENABLE_NZ=1; fi\n{COMMAND}", True),
        (f"export A=1 \\\n  VLLM_ASCEND_ENABLE_NZ=1\n{COMMAND}", True),
        (f"export VLLM_ASCEND_ENABLE_NZ=1; {COMMAND}", True),
        (f"{COMMAND} +hydra.job.env_set.VLLM_ASCEND_ENABLE_NZ=1", True),
        (f"{COMMAND} '+hydra.job.env_set={{VLLM_ASCEND_ENABLE_NZ:1}}'", True),
        (json.dumps({"overrides": SOUND, "hydra": {"job": {"env_set": {"VLLM_ASCEND_ENABLE_NZ": "1"}}}}), True),
        (f"+ export TASK_QUEUE_ENABLE=2\n+ {COMMAND} --cfg job\n{PRINTED}", True),
        (f"export TASK_QUEUE_ENABLE=2\n{COMMAND} {ROLLOUT}.enforce_eager=True", False),
        (f"export TASK_QUEUE_ENABLE=2 VLLM_ASCEND_TASK_QUEUE_ENABLE=1\n{COMMAND}", False),
        (f"export VLLM_ASCEND_ENABLE_NZ=1\nunset VLLM_ASCEND_ENABLE_NZ\n{COMMAND}", False),
        (f"# export VLLM_ASCEND_ENABLE_NZ=1\n{COMMAND}", False),
        (f"export VLLM_ASCEND_ENABLE_NZ=1\n{COMMAND} +{VARIABLES}.VLLM_ASCEND_ENABLE_NZ=0", False),
        ("export PYTORCH_NPU_ALLOC_CONF=expandable_segments:True\nmodel.use_remove_padding=False", False),
    ],
    ids=lambda each: str(each)[:60],
)
def test_variables_are_held_to_doctors_table(text, is_harmed):
    assert static_answer(text=text).verdict == ("wrong" if is_harmed else "partly_checked")


@pytest.mark.parametrize(
    ("script", "variables"),
    [
        ("export A=1\nunset A", {}),
        ("+ export A=1\n+ unset A", {}),
        ("export A=1\nexport A=2", {"A": "2"}),
        ("export A=1\nA=2", {"A": "2"}),
        ("A=1\nB=2\nexport A", {"A": "1"}),
        ("set -a\nA=1", {"A": "1"}),
        ("export A='x; y' B=2 # C=3", {"A": "x; y", "B": "2"}),
        ("export A=1\nif [ $X ]; then\nunset A\nfi", {"A": WITHHELD}),
        ("export A=1\n[ $X ] && export A=2", {"A": WITHHELD}),
        ("if [ $X ]; then\nexport A=1\nelse\nexport A=2\nfi", {"A": WITHHELD}),
        ("if [ $X ]; then\nexport A=1\nfi\nexport A=2", {"A": "2"}),
    ],
)
def test_variable_has_its_last_value_unless_a_branch_decides(script, variables):
    assert read_paste(f"{script}\n{COMMAND}").variables == variables


def test_torchrun_tells_the_number_of_devices():
    command = "torchrun --nnodes=2 --nproc_per_node=8 \\\n -m verl.trainer.sft_trainer model.use_remove_padding=False"
    assert static_answer(text=command).job.endswith("16 devices (dp=16)")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        (f"{ACTOR}.policy_loss.loss_mode=gsop", "loss_mode=gsop. Did you mean gspo?"),
        ("algorithm.adv_estimator=gpro", "adv_estimator=gpro. Did you mean grpo?"),
        ("algorithm.adv_estimator=GRPO", "Did you mean grpo?"),
        (f"{ROLLOUT}.name=vlm", "name=vlm. Did you mean vllm?"),
        (f"{ROLLOUT}.name=hf", "Use sglang, trtllm, vllm, or name the job's own verl"),
        (f"{ACTOR}.strategy=fsdp3", "Did you mean fsdp"),
        (f"{ROLLOUT}.checkpoint_engine.backend=mooncak", "Did you mean mooncake?"),
        ("reward.reward_manager.name=dpao", "Did you mean dapo?"),
        ("trainer.v1.trainer_mode=snyc", "Did you mean sync?"),
        (f"{ROLLOUT}.agent.default_agent_loop=tools_agent", "Did you mean tool_agent?"),
        (f"{ROLLOUT}.multi_turn.format=hermis", "Did you mean hermes?"),
        (f"{ACTOR}.kl_loss_type=lowvar_kl", "Did you mean low_var_kl?"),
        (f"{ACTOR}.loss_agg_mode=token_mean", "Did you mean token-mean?"),
        (f"{ACTOR}.checkpoint.save_contents=[model,optimiser]", "Did you mean optimizer?"),
        (f"{MODEL}.use_remove_padding=Flase", "Give True or False"),
        (f"{ACTOR}.optim.weight_decay=none", "Give a number"),
        (f"{ACTOR}.optim.weight_decay=nan", "Give a number"),
        (f"{ACTOR}.optim.betas=0.9", "Give a list of 2 numbers"),
        (f"{ACTOR}.optim.betas=[0.9]", "Give a list of 2 numbers"),
        (f"{ACTOR}.ppo_epochs=${{trainer.nothing}}", "has no value here"),
        (f"{ACTOR}.megatron.grad_offload=True", "another release, verl 0.4.1 to 0.9.0. Delete it, or"),
        (
            f"{ROLLOUT}.skip.enable=False",
            "another release, verl 0.8.0. Delete it, or name the job's own verl with --verl",
        ),
        (f"{ROLLOUT}.my_search.enable=true", "may belong to a fork, or to a newer verl. Delete it, or"),
        (f"{ACTOR}.clip_ratio_mid=0.2", "may belong to a fork"),
        (f"{ACTOR}.lr=1e-6", f"Did you mean {ACTOR}.optim.lr?"),
        (f"{ACTOR}.optim.lr_decay_style=cosine", "Add model_engine=megatron"),
        (f"{ACTOR}.fsdp_config.mixed_precision.param_dtype=fp32", "put + before it"),
    ],
)
def test_name_or_value_that_verl_does_not_know_is_refused(override, words):
    assert words in refusal(*SOUND, override)


def test_name_that_the_jobs_own_code_may_register_is_a_gap():
    answer = static_answer(*SOUND, f"{MODEL}.external_lib=mine", f"{ACTOR}.policy_loss.loss_mode=my_loss")
    assert any("loss_mode: verl's default takes its place" in line for line in answer.not_checked)


def test_name_that_a_fork_registers_is_known(tmp_path):
    configs = shutil.copytree(CONFIGS, tmp_path / "verl/trainer/config")
    (tmp_path / "verl/losses.py").write_text('@register_policy_loss("mine")\ndef mine(): ...')
    job = job_from(configs, Paste(), [f"{ACTOR}.policy_loss.loss_mode=mine"])
    assert without_secrets(job, {}).settings == {f"{ACTOR}.policy_loss.loss_mode": "mine"}


def test_each_registry_is_found_and_has_verls_default():
    bare = job_of()
    for registry in value_table().registry:
        names = registered(CONFIGS.parents[1], registry)
        defaults = {bare.get(key) for key in bare.defaults if matches_any(registry.keys, key)} - {None}
        assert len(names) > 1 and defaults <= names, registry


OVERSIZED = {
    "nested brackets": (f"trainer.logger={'[' * 50_000}{']' * 50_000}", "levels of brackets"),
    "open brackets": ("[" * 100_000, "levels of brackets"),
    "nested YAML": (f"trainer:\n  logger: {'[' * 100_000}", "levels of brackets"),
    "nested YAML lists": (f"trainer:\n  logger:\n  {'- ' * 50_000}a", "levels of nesting"),
    "nested JSON": ('{"trainer": ' + "[" * 100_000, "levels of brackets"),
    "nested substitutions": (f"{START} trainer.logger={'$(' * 50_000}", "levels of brackets"),
    "long integer": (f"trainer.nnodes={'9' * 5000}", "more than 100 digits"),
    "long integer in YAML": (f"trainer:\n  nnodes: {'9' * 5000}", "more than 100 digits"),
    "long integer in JSON": (f'{{"trainer": {{"nnodes": {"9" * 5000}}}}}', "more than 100 digits"),
    "long hexadecimal": (f"trainer:\n  nnodes: 0x{'f' * 5000}", "more than 100 digits"),
    "large integer": (f"trainer.nnodes={10**13}", "a number below"),
    "interp.yaml": ((DATA / "interp.yaml").read_text(), "give more than 4,000 characters"),
    "many interpolations": ("\n".join(f"+a.b{n}=${{trainer.nnodes}}" for n in range(500)), "200 interpolations"),
    "a circle": (f"{EPOCHS}=${{trainer.nnodes}}\ntrainer.nnodes=${{{EPOCHS}}}", "has no value here"),
    "repeated commands": (f"{COMMAND}\n" * 2000, "more than 100 commands"),
    "repeated overrides": ("trainer.nnodes=1\n" * 2000, "more than 1,000 overrides"),
    "long key": (f"+{'a.' * 20_000}b=1", "characters in one key"),
    "long list": (f"trainer.logger=[{'a,' * 50_000}a]", "more than 5,000 values"),
    "many lines": ("\n" * 500_000, "more than 50,000 lines"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_input_gets_one_line_and_exit_2(name, tmp_path, capsys):
    text, words = OVERSIZED[name]
    (tmp_path / "job").write_text(text)
    assert main(["recipe", "--node=sim", "--like=9B", f"--from={tmp_path / 'job'}"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.parametrize("key", ["num_attention_heads", "linear_num_value_heads", "num_hidden_layers", "num_experts"])
@pytest.mark.parametrize("like", [None, "35B"])
def test_model_of_an_impossible_size_is_refused(tmp_path, key, like):
    config = TinyModel(experts=4).config
    config["text_config"][key] = 10**13
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert f"no {key} from 1 to" in refusal(*SOUND, f"{MODEL}.path={tmp_path}", like=like)

"""The command from end to end, on the simulated node."""

import json
import subprocess
import sys

import pytest
from recipe_samples import ACTOR, MODEL, ON_MEGATRON, SOUND

from ascend_hil.record.model import Outcome
from ascend_hil.record.store import load_run

SECRET = "hf_" + "aB3" * 12
# As if nobody had yet found this defect.
WITHOUT_THE_FUSED_DEFECT = """
import sys
from ascend_hil.cli import main, recipe
listed = recipe.load_defects
recipe.load_defects = lambda folder: [each for each in listed(folder) if each.id != "verl-fused-untied-head"]
sys.exit(main(sys.argv[1:]))
"""


def recipe(*arguments, start=("-m", "ascend_hil"), given=b""):
    command = [sys.executable, *start, "recipe", "--node=sim", *map(str, arguments)]
    done = subprocess.run(command, input=given, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_known_defect_is_shown_and_its_remedy_is_tried(tmp_path):
    secrets = [f"+ray_kwargs.ray_init.runtime_env.env_vars.HF_TOKEN={SECRET}", f"trainer.project_name={SECRET}"]
    paste = "\r\n".join([*SOUND, f"{ACTOR}.ppo_micro_batch_size_per_gpu=4", *secrets]).encode("utf-8-sig")
    status, screen, _ = recipe("--like=27B", "--from=-", f"--run-dir={tmp_path}", given=paste)
    assert status == 1 and screen.startswith("WRONG") and "SIMULATED" in screen
    assert "verl-packed-state-leak" in screen and "step 1: error in" in screen
    assert f"{MODEL}.use_remove_padding=False" in screen and "We tried it, and the training was right" in screen
    assert [check.outcome for check in load_run(tmp_path).checks] == [Outcome.FAILED, Outcome.FAILED, Outcome.PASSED]
    written = [screen.encode(), *(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())]
    assert not any(SECRET.encode() in each for each in written)


@pytest.mark.slow
def test_unknown_defect_is_traced_to_its_option(tmp_path):
    job = [*SOUND, f"{MODEL}.use_fused_kernels=True", f"{ACTOR}.fsdp_config.reshard_after_forward=False"]
    status, output, _ = recipe(
        "--like=9B", "--json", f"--run-dir={tmp_path}", *job, start=("-c", WITHOUT_THE_FUSED_DEFECT)
    )
    answer = json.loads(output)
    assert (status, answer["change"], answer["change_tried"]) == (1, [f"{MODEL}.use_fused_kernels=False"], True)


@pytest.mark.slow
def test_sound_sft_job_is_right(tmp_path):
    job = ["engine.strategy=fsdp", "data.use_dynamic_bsz=False", "data.micro_batch_size_per_gpu=1"]
    status, output, _ = recipe("--like=0.8B", "--json", f"--run-dir={tmp_path}", *job)
    answer = json.loads(output)
    assert (status, answer["verdict"], answer["hardware"]) == (0, "right", False) and answer["checked"]


@pytest.mark.slow
def test_option_of_mindspeeds_is_not_held_against_a_job_where_a_stand_in_runs(tmp_path):
    job = [*ON_MEGATRON, f"+{ACTOR}.megatron.override_transformer_config.use_fused_rmsnorm=True"]
    one_device = ["trainer.n_gpus_per_node=1", "actor_rollout_ref.rollout.tensor_model_parallel_size=1"]
    status, screen, _ = recipe("--like=2B", f"--run-dir={tmp_path}", *job, *one_device)
    assert status == 0 and "(a stand-in ran)" in " ".join(screen.split())


def test_static_answer_says_that_nothing_ran():
    status, screen, _ = recipe("--like=27B", "--static", *SOUND)
    assert status == 0 and "nothing was run" in screen and not screen.startswith("RIGHT")


def test_job_with_a_critic_needs_no_model_on_disk():
    job = [*SOUND, "algorithm.adv_estimator=gae", "critic.ppo_micro_batch_size_per_gpu=4"]
    status, screen, _ = recipe("--like=27B", "--static", *job)
    assert status == 1 and "verl-critic-packed-state-leak" in screen


def test_config_that_verl_refuses_is_unusable():
    status, _, error = recipe("--like=27B", "--static", *SOUND, f"+{ACTOR}.use_dynamic_bs=True")
    assert status == 2 and f"Did you mean {ACTOR}.use_dynamic_bsz?" in error and error.count("\n") == 1


def test_value_that_the_run_cannot_use_is_named(tmp_path):
    status, _, error = recipe("--like=27B", f"--run-dir={tmp_path}", *SOUND, f"{ACTOR}.optim.weight_decay=none")
    assert status == 2 and f"{ACTOR}.optim.weight_decay is 'none'" in error


def test_input_over_the_limit_is_refused():
    status, _, error = recipe("--like=27B", "--from=-", given=b"a" * (2**20 + 1))
    assert status == 2 and "larger than 1 MiB" in error

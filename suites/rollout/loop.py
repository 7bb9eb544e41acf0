"""A small GRPO job, started as a user does: `python -m verl.trainer.main_ppo`.

Unlike a job of `ascend_hil.job`, it gets the live guard only by the documented setting, and it runs both unbroken and
resumed, so that the two can be compared. pytest imports this file, so what needs torch is imported in functions.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascend_hil.checks import Rank
from ascend_hil.rollout.setups import RolloutSetup, under

STEPS = 3
SAVED_AT = 2
PLUGIN = "suites.rollout.loop_plugin"
JOB_VARIABLE = "ASCEND_HIL_JOB_ID"
GAP_METRIC = "ascend_hil/log_prob_gap"  # the worst token's, between the rollout and the trainer


@dataclass(frozen=True)
class GrpoResult:
    metrics: dict[int, dict[str, Any]]  # verl's own, by step
    syncs: dict[int, list]  # by step, the fingerprints of what the engine is verified to have received


@dataclass(frozen=True)
class Resumption:
    unbroken: GrpoResult
    resumed: GrpoResult
    weight_error: float  # the distance between their last weights, over their change since the checkpoint


def train_and_resume(rank: Rank, setup: RolloutSetup) -> Resumption:
    """All steps in one job, and then those after its checkpoint in another."""
    setup.engine.policy(0).write_base(rank.folder / "model")
    _write_prompts(rank.folder / "prompts.parquet")
    unbroken = _run(rank, setup, "unbroken")
    saved = _checkpoint(rank, "unbroken", SAVED_AT)
    resumed = _run(rank, setup, "resumed", "trainer.resume_mode=resume_path", f"trainer.resume_from_path='{saved}'")
    start, wanted, found = map(_weights, (saved, *(_checkpoint(rank, job, STEPS) for job in ("unbroken", "resumed"))))
    return Resumption(unbroken, resumed, _distance(found, wanted) / _distance(start, wanted))


def _overrides(setup: RolloutSetup, folder: Path, ray_folder: str) -> list[str]:
    prompts = folder.with_name("prompts.parquet")
    data = f"""train_files='{prompts}' val_files='{prompts}' train_batch_size=2 max_prompt_length=48
        max_response_length=4 dataloader_num_workers=0 filter_overlong_prompts=False seed=0"""
    trainer = f"""logger=[file] total_training_steps={STEPS} save_freq={SAVED_AT} val_before_train=False
        resume_mode=disable default_local_dir='{folder}/checkpoints'"""
    # A rate so large that a rollout which has missed an update cannot hide in bf16's noise.
    actor = "optim.lr=3e-4 ppo_mini_batch_size=2 checkpoint.save_contents=[model,optimizer,extra,hf_model]"
    rollout = "n=2 calculate_log_probs=True logprobs_mode=raw_logprobs agent.num_workers=1"
    ray = f"""address=local include_dashboard=False object_store_memory={200 << 20} _temp_dir={ray_folder}
        resources.NPU={setup.engine.tp} num_cpus=16"""  # only a count to reserve from
    return [
        *setup.overrides(folder),
        *under("data", data),
        *under("trainer", trainer),
        *under("actor_rollout_ref.actor", actor),
        *under("actor_rollout_ref.rollout", rollout),
        *under("++ray_kwargs.ray_init", ray),
        *under("reward", f"num_workers=1 custom_reward_function.path=pkg://{PLUGIN}"),
        f"actor_rollout_ref.model.path='{folder.with_name('model')}'",
        "algorithm.adv_estimator=grpo",
        "transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
        f"hydra.run.dir='{folder}/hydra'",
        # The setting that docs/recipe.md gives to users, and our plugin.
        f"+ray_kwargs.ray_init.runtime_env.env_vars.VERL_USE_EXTERNAL_MODULES='ascend_hil.integrity.verl_job,{PLUGIN}'",
    ]


def _run(rank: Rank, setup: RolloutSetup, name: str, *more: str) -> GrpoResult:
    from ascend_hil.integrity.verl_job import LOG_VARIABLE
    from ascend_hil.job.private_ray import isolate_environment
    from ascend_hil.subjects.verl_adapter import rollout as verl

    isolate_environment()
    folder, job_id = rank.folder / name, verl.new_job_id()
    folder.mkdir()
    rank.remove_afterwards(verl.sockets_of(job_id))
    environment = {
        JOB_VARIABLE: job_id,
        LOG_VARIABLE: str(folder / "syncs"),
        "VERL_USE_EXTERNAL_MODULES": PLUGIN,
        "VERL_FILE_LOGGER_PATH": str(folder / "metrics.jsonl"),
        "HF_DATASETS_CACHE": str(folder / "datasets"),
    }
    ray_folder = f"/proc/{os.getpid()}/cwd/ray"  # short, since the path of a socket holds at most 107 bytes
    command = [sys.executable, "-m", "verl.trainer.main_ppo", *_overrides(setup, folder, ray_folder), *more]
    status = subprocess.call(command, env=os.environ | environment)
    assert status == 0, f"the {name} job ended with status {status}: see its output"
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    syncs = {int(file.name.split("-")[1]): json.loads(file.read_text()) for file in folder.glob("syncs/*-rank-0.json")}
    return GrpoResult({line["step"]: line["data"] for line in lines}, syncs)


def _write_prompts(file: Path) -> None:
    """Each has another length: verl gives wrong positions to a batch whose rows all have one."""
    import pandas

    rows = [
        {
            "data_source": "sums",
            "prompt": [{"role": "user", "content": f"{'0' * number}{number}+{number**3}="}],
            "reward_model": {"style": "rule", "ground_truth": str(number + number**3)},
            "extra_info": {"index": number},
        }
        for number in range(12)
    ]
    pandas.DataFrame(rows).to_parquet(file)


def _checkpoint(rank: Rank, job: str, step: int) -> Path:
    return rank.folder / job / "checkpoints" / f"global_step_{step}"


def _weights(checkpoint: Path) -> dict:
    from safetensors.torch import load_file

    return {name: tensor for file in checkpoint.rglob("*.safetensors") for name, tensor in load_file(file).items()}


def _distance(first: dict, second: dict) -> float:
    assert first.keys() == second.keys() != set(), "two checkpoints have other tensors, or none"
    return sum((first[name].float() - second[name].float()).square().sum().item() for name in first) ** 0.5

"""The rank program of the whole loop: `python -m verl.trainer.main_ppo`, with a Ray of its own."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pandas
from safetensors.torch import load_file

from ascend_hil.integrity.verl_job import LOG_VARIABLE
from ascend_hil.ranks import Rank
from ascend_hil.rollout.grpo import JOB_VARIABLE, PLUGIN, SAVED_AT, STEPS, GrpoResult, Resumption, overrides
from ascend_hil.rollout.setups import RolloutSetup
from ascend_hil.subjects.verl_adapter import rollout as verl


def train_and_resume(rank: Rank, setup: RolloutSetup) -> Resumption:
    """All steps in one job, and then those after its checkpoint in another."""
    setup.engine.policy(0).write_base(rank.folder / "model")
    _write_prompts(rank.folder / "prompts.parquet")
    unbroken = _run(rank, setup, "unbroken")
    saved = _checkpoint(rank, "unbroken", SAVED_AT)
    resumed = _run(rank, setup, "resumed", "trainer.resume_mode=resume_path", f"trainer.resume_from_path='{saved}'")
    start, wanted, found = map(_weights, (saved, *(_checkpoint(rank, job, STEPS) for job in ("unbroken", "resumed"))))
    return Resumption(unbroken, resumed, _distance(found, wanted) / _distance(start, wanted))


def _run(rank: Rank, setup: RolloutSetup, name: str, *more: str) -> GrpoResult:
    folder, job_id = rank.folder / name, verl.new_job_id()
    folder.mkdir()
    rank.remove_afterwards(verl.sockets_of(job_id))
    environment = {
        JOB_VARIABLE: job_id,
        LOG_VARIABLE: str(folder / "syncs"),
        "VERL_USE_EXTERNAL_MODULES": PLUGIN,
        "VERL_FILE_LOGGER_PATH": str(folder / "metrics.jsonl"),
        "HF_DATASETS_CACHE": str(folder / "datasets"),
        "RAY_AUTH_MODE": "token",  # no other user of the node can join it
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes Ray use loopback and look up no route
        "RAY_enable_worker_prestart": "0",
        "RAY_worker_register_timeout_seconds": "600",
    }
    ours = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "DIST_INIT_METHOD")
    inherited = {key: value for key, value in os.environ.items() if key not in (*ours, "RAY_ADDRESS")}
    ray_folder = f"/proc/{os.getpid()}/cwd/ray"  # short, since the path of a socket holds at most 107 bytes
    command = [sys.executable, "-m", "verl.trainer.main_ppo", *overrides(setup, folder, ray_folder), *more]
    status = subprocess.call(command, env=inherited | environment)
    assert status == 0, f"the {name} job ended with status {status}: see its output"
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    syncs = {int(file.name.split("-")[1]): json.loads(file.read_text()) for file in folder.glob("syncs/*-rank-0.json")}
    return GrpoResult({line["step"]: line["data"] for line in lines}, syncs)


def _write_prompts(file: Path) -> None:
    """Each has another length: verl gives wrong positions to a batch whose rows all have one."""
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
    return {name: tensor for file in checkpoint.rglob("*.safetensors") for name, tensor in load_file(file).items()}


def _distance(first: dict, second: dict) -> float:
    assert first.keys() == second.keys() != set(), "two checkpoints have other tensors, or none"
    return sum((first[name].float() - second[name].float()).square().sum().item() for name in first) ** 0.5

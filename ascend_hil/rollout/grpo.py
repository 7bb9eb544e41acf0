"""A small GRPO job, as verl's Hydra overrides, and what it leaves behind."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascend_hil.rollout.setups import RolloutSetup, under

STEPS = 3
SAVED_AT = 2
PLUGIN = "ascend_hil.rollout.job_plugin"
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
    weight_error: float  # the distance between their last weights, over the way that they came since the checkpoint


def overrides(setup: RolloutSetup, folder: Path, ray_folder: str) -> list[str]:
    prompts = folder.with_name("prompts.parquet")
    data = f"""train_files='{prompts}' val_files='{prompts}' train_batch_size=2 max_prompt_length=48
        max_response_length=4 dataloader_num_workers=0 filter_overlong_prompts=False seed=0"""
    trainer = f"""logger=[file] total_training_steps={STEPS} save_freq={SAVED_AT} val_before_train=False
        resume_mode=disable default_local_dir='{folder}/checkpoints'"""
    # A rate so large that a rollout which has missed an update cannot hide in bf16's noise.
    actor = "optim.lr=3e-4 ppo_mini_batch_size=2 checkpoint.save_contents=[model,optimizer,extra,hf_model]"
    agents = Path(__file__).with_name("dictation.yaml")
    rollout = f"""n=2 calculate_log_probs=True logprobs_mode=raw_logprobs agent.num_workers=1
        agent.default_agent_loop=dictation agent.agent_loop_config_path='{agents}'"""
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

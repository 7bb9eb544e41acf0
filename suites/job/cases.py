"""A job is a few Hydra overrides, beside those that make it small."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from suites.rollout.setups import under

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
CORRECTION = "algorithm.rollout_correction"
V0 = "trainer.use_v1=False"


@dataclass(frozen=True)
class Job:
    options: tuple[str, ...]
    must_meet: tuple[str, ...] = ()  # what the audit must have seen, or its options had no effect
    ranks: int = 1

    def overrides(self, inputs: Path, outputs: Path) -> list[str]:
        data = f"""train_files='{inputs}/training.jsonl' val_files='{inputs}/validation.jsonl' train_batch_size=2
            max_prompt_length=48 max_response_length=6 dataloader_num_workers=0 filter_overlong_prompts=False seed=0"""
        trainer = f"""logger=[file] total_training_steps=2 val_before_train=False n_gpus_per_node={self.ranks}
            resume_mode=disable default_local_dir='{outputs}/checkpoints'"""
        # One row for each pass, since packed rows leak into each other.
        actor = """strategy=fsdp2 optim.lr=1e-3 ppo_mini_batch_size=2 ppo_micro_batch_size_per_gpu=1
            use_torch_compile=False fsdp_config.use_torch_compile=False"""
        # With Adam's usual epsilon, rounding decides the update of every weight whose gradient is near zero.
        exact = "fsdp_config.mixed_precision.param_dtype=fp32 optim.override_optimizer_config.eps=1e-3"
        rollout = """name=light tensor_model_parallel_size=1 n=3 temperature=0.8 calculate_log_probs=True
            log_prob_micro_batch_size_per_gpu=1 agent.num_workers=1"""
        return [
            *under("data", data),
            *under("trainer", trainer),
            *under(ACTOR, actor),
            *under(f"++{ACTOR}", exact),
            *under(ROLLOUT, rollout),
            *under("actor_rollout_ref.ref", "log_prob_micro_batch_size_per_gpu=1 use_torch_compile=False"),
            "++actor_rollout_ref.ref.fsdp_config.mixed_precision.param_dtype=fp32",
            *under("reward", "num_workers=1 custom_reward_function.path=pkg://suites.job.task"),
            f"actor_rollout_ref.model.path='{inputs}/model'",
            "algorithm.adv_estimator=grpo",
            "transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
            f"hydra.run.dir='{outputs}/hydra'",
            *self.options,
        ]


def job(name: str, *options: str, meets: tuple[str, ...] = (), ranks: int = 1, level: str = "full") -> Any:
    marks = [pytest.mark.level(level), pytest.mark.devices(ranks)]
    return pytest.param(Job(options, meets, ranks), id=name, marks=marks)


_SAMPLED = under(ROLLOUT, "top_p=0.9 top_k=50")
_VALIDATED = under("trainer", "val_before_train=True test_freq=2")
_GSPO = [
    *under(ACTOR, "policy_loss.loss_mode=gspo loss_agg_mode=seq-mean-token-mean clip_ratio_low=0.03"),
    *under(ACTOR, "clip_ratio_high=0.04 ppo_mini_batch_size=1 entropy_coeff=0.01 use_kl_loss=True kl_loss_coef=0.1"),
]
_OVERLONG = "overlong_buffer_cfg={enable:True,len:3,penalty_factor:0.7,log:True} max_resp_len=6"
_DAPO = [
    "reward.reward_manager.name=dapo",
    *under("++reward.reward_kwargs", _OVERLONG),
    f"{ACTOR}.clip_ratio_high=0.28",
]
_KL_IN_REWARD = under("algorithm", "use_kl_in_reward=True kl_ctrl.kl_coef=0.3")
_WEIGHTED = under(CORRECTION, "rollout_is=token rollout_is_threshold=1.005")
_REJECTING = under(CORRECTION, "rollout_rs=token_k1 rollout_rs_threshold='0.99_1.01'")

JOBS = [
    job("grpo", *_SAMPLED, *_VALIDATED, meets=("validation responses",), level="standard"),
    job("gspo-dapo-2ranks", *_GSPO, *_DAPO, f"{ROLLOUT}.n=4", meets=("overlong responses",), ranks=2, level="standard"),
    job("v0-grpo", V0, *_SAMPLED, *_VALIDATED, meets=("validation responses",)),
    job("v0-gspo-dapo-2ranks", V0, *_GSPO, *_DAPO, f"{ROLLOUT}.n=4", meets=("overlong responses",), ranks=2),
    job("kl-in-reward", *_KL_IN_REWARD, "algorithm.adv_estimator=rloo", f"{ACTOR}.ppo_epochs=2"),
    job(
        "importance-weights",
        *_WEIGHTED,
        f"{ACTOR}.optim.lr_warmup_steps=2",
        "trainer.total_training_steps=3",
        meets=("truncated weights",),
    ),
    job("v0-rejection", V0, *_REJECTING, meets=("rejected tokens",)),
    job("v1-rejection", *_REJECTING, meets=("rejected tokens",)),
]

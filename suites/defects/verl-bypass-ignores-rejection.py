"""With bypass_mode, the workers keep the usual loss, so rollout_rs rejects no token. Needs verl, on a CPU.

The trainers choose the bypass loss late or never, and a worker builds its loss from the config that it started with.
"""

import hydra
from verl.utils.config import omega_conf_to_dataclass, validate_config

with hydra.initialize_config_module("verl.trainer.config", version_base=None):
    correction = ["bypass_mode=True", "rollout_rs=token_k2", "rollout_rs_threshold=0.1"]
    sizes = ["actor.ppo_micro_batch_size_per_gpu=1", "rollout.log_prob_micro_batch_size_per_gpu=1", "rollout.name=hf"]
    overrides = [f"algorithm.rollout_correction.{each}" for each in correction]
    config = hydra.compose("ppo_trainer", [*overrides, *(f"actor_rollout_ref.{each}" for each in sizes)])

validate_config(config, use_reference_policy=False, use_critic=False)
loss = omega_conf_to_dataclass(config.actor_rollout_ref.actor).policy_loss.loss_mode
print(f"the workers start with the loss {loss}; only bypass_mode rejects tokens")
raise SystemExit(loss != "bypass_mode")

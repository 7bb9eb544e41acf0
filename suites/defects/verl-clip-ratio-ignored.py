"""`actor.clip_ratio=0.1` leaves PPO clipping at 0.2, the default of `clip_ratio_high`. Needs verl, on a CPU."""

import hydra
import torch
from verl.trainer.ppo.core_algos import get_policy_loss_fn
from verl.utils.config import omega_conf_to_dataclass

overrides = ["actor_rollout_ref.actor.clip_ratio=0.1", "actor_rollout_ref.actor.use_dynamic_bsz=True"]
with hydra.initialize_config_module("verl.trainer.config", version_base=None):
    actor = omega_conf_to_dataclass(hydra.compose("ppo_trainer", overrides).actor_rollout_ref.actor)

one = torch.ones(1, 1)
loss, _ = get_policy_loss_fn("vanilla")(-2 * one, -one, one, one, config=actor)
print(f"a ratio of 2.7 is clipped to {-loss:.2f}; clip_ratio=0.1 asks for 1.10")
raise SystemExit(abs(loss.item() + 1.1) > 1e-4)

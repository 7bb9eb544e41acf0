"""`actor.grad_clip=0.25` leaves `optim.clip_grad`, to which the engines clip, at 1.0. Needs verl, on a CPU."""

import hydra
from verl.utils.config import omega_conf_to_dataclass

overrides = ["actor_rollout_ref.actor.grad_clip=0.25", "actor_rollout_ref.actor.use_dynamic_bsz=True"]
with hydra.initialize_config_module("verl.trainer.config", version_base=None):
    actor = omega_conf_to_dataclass(hydra.compose("ppo_trainer", overrides).actor_rollout_ref.actor)
print(f"grad_clip is {actor.grad_clip}, and the engine gets {actor.optim.clip_grad}")
raise SystemExit(actor.optim.clip_grad != actor.grad_clip)

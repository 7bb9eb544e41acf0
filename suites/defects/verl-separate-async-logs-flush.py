"""separate_async without the hybrid engine passes flush=True to a logger. Needs verl, on a CPU."""

from unittest.mock import MagicMock, patch

from verl.trainer.ppo.v1 import trainer_separate_async as module

trainer = module.PPOTrainerSeparateAsync.__new__(module.PPOTrainerSeparateAsync)
trainer.config, trainer.llm_server_manager, trainer.actor_rollout_wg = MagicMock(), MagicMock(), MagicMock()
trainer.config.actor_rollout_ref.rollout.prometheus.enable = trainer._enable_hybrid_replicas = False
workers = {name: MagicMock() for name in ("LLMServerManager", "CheckpointEngineManager", "omega_conf_to_dataclass")}
with patch.object(module.PPOTrainer, "_setup"), patch.multiple(module, **workers):
    try:
        trainer._setup()
    except TypeError as error:
        raise SystemExit(f"the trainer cannot start: {error}") from None
print("the trainer has started")

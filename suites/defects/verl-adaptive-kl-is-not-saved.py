"""A checkpoint lacks the adaptive KL coefficient, so a resumed job starts it again. Needs verl, on a CPU."""

import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import hydra
from verl.trainer.ppo.core_algos import get_kl_controller
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

with tempfile.TemporaryDirectory() as folder, hydra.initialize_config_module("verl.trainer.config", version_base=None):
    control = ["algorithm.kl_ctrl.type=adaptive", "algorithm.kl_ctrl.horizon=1"]
    config = hydra.compose("ppo_trainer", [*control, f"trainer.default_local_dir={Path(folder)}"])

    def trainer() -> Any:
        found = MagicMock(config=config, global_steps=1, use_critic=False, trainer_mode="sync")
        found.train_dataloader.state_dict.return_value = {}
        found.kl_ctrl_in_reward = get_kl_controller(config.algorithm.kl_ctrl)
        return found

    first, second = trainer(), trainer()
    first.kl_ctrl_in_reward.update(current_kl=1.0, n_steps=1)
    PPOTrainer._save_checkpoint(first)
    PPOTrainer._load_checkpoint(second)
saved, loaded = first.kl_ctrl_in_reward.value, second.kl_ctrl_in_reward.value
print(f"the coefficient was {saved}, and is {loaded} after resuming")
raise SystemExit(bool(saved != loaded))

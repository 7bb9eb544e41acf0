"""After rejection sampling, the V1 trainer's loss is still divided by all tokens. Needs verl, on a CPU.

The engines count `loss_mask`, and the trainer updates only `response_mask`.
"""

from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import hydra
import torch
from tensordict import NonTensorStack, TensorDict
from verl.trainer.ppo.v1 import trainer_base

with hydra.initialize_config_module("verl.trainer.config", version_base=None):
    rejecting = [
        "algorithm.rollout_correction.rollout_rs=token_k2",
        "algorithm.rollout_correction.rollout_rs_threshold=0.1",
    ]
    config = hydra.compose("ppo_trainer", ["algorithm.adv_estimator=grpo", *rejecting])


def rows(*values: float) -> torch.Tensor:
    return torch.nested.nested_tensor([torch.tensor(values)] * 2, layout=torch.jagged)


class Keys(list[str]):
    partition_id = "train"
    keys = property(list)
    tags = ()


fields = {"response_mask": rows(1, 1), "rm_scores": rows(0.0, 1.0), "old_log_probs": rows(-1.0, -1.0)}
stored = TensorDict(fields | {"rollout_log_probs": rows(-1.0, -3.0), "uid": NonTensorStack("a", "a")}, batch_size=2)
queue = SimpleNamespace(kv_batch_get=lambda **_: stored, kv_batch_put=lambda fields, **_: fields)
trainer: Any = SimpleNamespace(config=config)
with patch.object(trainer_base, "tq", queue):
    written = trainer_base.PPOTrainer._compute_advantage(trainer, Keys(["a_0_0", "a_1_0"]), {})
print(f"{written['response_mask'].values().sum()} of 4 tokens are kept; the trainer writes {sorted(written.keys())}")
raise SystemExit("loss_mask" not in written.keys())  # noqa: SIM118

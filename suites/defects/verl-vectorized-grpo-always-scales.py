"""`compute_advantage` passes `norm_adv_by_std_in_grpo` to grpo, and not to grpo_vectorized. Needs verl, on a CPU."""

import numpy as np
import torch
from verl import DataProto
from verl.trainer.config import AlgoConfig
from verl.trainer.ppo.ray_trainer import compute_advantage

found = []
for estimator in ("grpo", "grpo_vectorized"):
    tensors = {"token_level_rewards": torch.tensor([[0.0], [1.0]]), "response_mask": torch.ones(2, 1)}
    data = DataProto.from_dict(tensors, {"uid": np.array(["prompt"] * 2, dtype=object)})
    config = AlgoConfig(norm_adv_by_std_in_grpo=False)
    data = compute_advantage(data, estimator, norm_adv_by_std_in_grpo=False, config=config)
    found.append(data.batch["advantages"].flatten())
    print(f"{estimator}: {found[-1].tolist()}")
raise SystemExit(not torch.allclose(*found))

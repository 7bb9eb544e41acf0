"""With context parallelism, slime's PPO adds the reward to rank 0's last token, which a short sequence may not have.

Runs on a CPU, with slime importable, as rank 0 of two. It needs neither Megatron nor SGLang.
"""

import importlib
import sys
from types import SimpleNamespace
from typing import Any

import torch

mpu = SimpleNamespace(
    get_context_parallel_rank=lambda: 0, get_context_parallel_world_size=lambda: 2, is_pipeline_last_stage=lambda: True
)
core: Any = SimpleNamespace(mpu=mpu)
sys.modules["megatron.core"] = core
loss = importlib.import_module("slime.backends.megatron_utils.loss")

own = loss.slice_log_prob_with_cp(torch.zeros(5), 13, 5)  # of a prompt of 8 tokens and a response of 5
args = SimpleNamespace(
    use_rollout_logprobs=False, kl_coef=0, custom_advantage_function_path=None, advantage_estimator="ppo"
)
try:
    loss.compute_advantages_and_returns(args, {"log_probs": [own], "values": [own], "rewards": [1.0]})
except IndexError as error:
    raise SystemExit(f"rank 0 has {len(own)} of the response's tokens: {error}") from None

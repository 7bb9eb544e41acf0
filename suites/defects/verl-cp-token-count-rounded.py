"""Under context parallelism, verl scales the loss by all tokens, and tells Megatron to divide by fewer.

Each rank reports its share of a micro-batch, rounded down. Needs verl 0.9, megatron-core and triton, on a CPU.
"""

from unittest.mock import patch

import torch
from verl.utils import tensordict_utils as tu
from verl.workers.config import McoreEngineConfig
from verl.workers.engine.megatron.transformer_impl import MegatronEngineWithLMHead


class Engine(MegatronEngineWithLMHead):
    def __init__(self) -> None:
        self.engine_config = McoreEngineConfig(context_parallel_size=2, use_remove_padding=True)
        self.tf_config = type("Config", (), {"calculate_per_token_loss": True})  # as the bridge sets it under CP

    def get_data_parallel_group(self) -> None:
        return None


tokens = torch.nested.nested_tensor([torch.arange(7), torch.arange(4)], layout=torch.jagged)
data = tu.get_tensordict({"input_ids": tokens}, {"num_micro_batch": 1})
counted = 0
for rank in range(2):
    with patch("megatron.core.parallel_state.get_context_parallel_rank", return_value=rank):
        scaled, share, _ = Engine().postprocess_micro_batch_func({}, data, False, lambda **_: (torch.tensor(1.0), {}))
    counted += share.item()
print(f"the loss is multiplied by {scaled.item():g}, and the gradients are divided by {counted}")
raise SystemExit(scaled.item() != counted)

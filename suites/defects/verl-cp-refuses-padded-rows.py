"""verl accepts context parallelism with use_remove_padding=False, and raises in the first update.

Its recipe for Qwen3.5-122B on Ascend asks for both. Needs verl 0.9, megatron-core and triton, on a CPU.
"""

import torch
from verl.utils import tensordict_utils as tu
from verl.workers.config import McoreEngineConfig
from verl.workers.engine.megatron.transformer_impl import MegatronEngineWithLMHead


class Engine(MegatronEngineWithLMHead):
    def __init__(self, packed: bool) -> None:
        self.engine_config = McoreEngineConfig(context_parallel_size=2, use_remove_padding=packed)
        self.tf_config = type("Config", (), {"calculate_per_token_loss": True})  # as the bridge sets it under CP

    def get_data_parallel_group(self) -> None:
        return None


data = tu.get_tensordict({"input_ids": torch.ones(2, 8)}, {"num_micro_batch": 1})
for packed in (True, False):
    try:
        Engine(packed).postprocess_micro_batch_func({}, data, False, lambda **_: (torch.tensor(1.0), {}))
    except ValueError as error:
        raise SystemExit(f"use_remove_padding={packed}: {error}") from None
    print(f"use_remove_padding={packed}: the loss is computed")

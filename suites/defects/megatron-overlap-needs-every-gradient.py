"""With overlap_grad_reduce, Megatron raises after a backward pass in which one parameter got no gradient.

A vision tower gets none in a batch of text. Needs verl's Megatron stack and one NPU.
"""

import mindspeed.megatron_adaptor  # noqa: F401
import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.transformer import TransformerConfig

dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()
towers = torch.nn.ModuleDict({name: torch.nn.Linear(4, 4, device="npu") for name in ("text", "vision")})
config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
model = DistributedDataParallel(config, DistributedDataParallelConfig(overlap_grad_reduce=True), towers)
towers["text"](torch.ones(4, device="npu")).sum().backward()
model.finish_grad_sync()
try:
    model.zero_grad_buffer()
except AssertionError:
    raise SystemExit("with an unused vision tower, zero_grad_buffer() raises") from None

"""With use_distributed_optimizer=False, verl's Megatron engine cannot export. Needs verl, megatron-core and triton.

`get_per_tensor_param` starts with the call below, and such a model's buffers have no `param_data`.
"""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.transformer import TransformerConfig
from verl.utils.megatron_utils import load_megatron_model_to_gpu

torch.cuda.current_device = lambda: "cpu"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()
config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)

for distributed in (True, False):
    options = DistributedDataParallelConfig(use_distributed_optimizer=distributed)
    model = DistributedDataParallel(config, options, torch.nn.Linear(4, 4))
    try:
        load_megatron_model_to_gpu([model], load_grad=False)
    except AttributeError as error:
        raise SystemExit(f"use_distributed_optimizer={distributed}: {error}") from None
    print(f"use_distributed_optimizer={distributed}: the weights are ready to export")

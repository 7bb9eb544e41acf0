"""MindSpeed marks a duplicated linear layer as sharded, so each TP rank adds its whole gradient to the norm.

Needs MindSpeed 0.16, megatron-core 0.16 and two NPUs. Start it with torchrun --nproc-per-node 2.
"""

import mindspeed.megatron_adaptor  # noqa: F401

# isort: split
import torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.transformer import TransformerConfig
from mindspeed.te.pytorch.module.linear import TELinear

torch.distributed.init_process_group("hccl")
torch.npu.set_device(torch.distributed.get_rank())
parallel_state.initialize_model_parallel(tensor_model_parallel_size=2)
tensor_parallel.model_parallel_cuda_manual_seed(0)
config = TransformerConfig(num_layers=1, hidden_size=8, num_attention_heads=2, tensor_model_parallel_size=2)
options = {"config": config, "init_method": torch.nn.init.ones_, "bias": False, "skip_bias_add": False}
layer = TELinear(8, 8, parallel_mode="duplicated", skip_weight_param_allocation=False, **options)
counted = torch.tensor([float(tensor_parallel.param_is_not_tensor_parallel_duplicate(layer.weight))]).npu()
torch.distributed.all_reduce(counted)
print(f"the gradient norm counts this weight {counted.item():.0f} times")
raise SystemExit(counted.item() != 1)

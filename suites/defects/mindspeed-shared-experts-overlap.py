"""With moe_shared_expert_overlap, core sums the shared experts over TP itself, and MindSpeed's layer sums them too.

Needs MindSpeed 0.16, megatron-core 0.16 and two NPUs. Start it with torchrun --nproc-per-node 2.
"""

import mindspeed.megatron_adaptor  # noqa: F401

# isort: split
import torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.transformer import TransformerConfig
from mindspeed.te.pytorch.module.linear import TERowParallelLinear

torch.distributed.init_process_group("hccl")
torch.npu.set_device(torch.distributed.get_rank())
parallel_state.initialize_model_parallel(tensor_model_parallel_size=2)
tensor_parallel.model_parallel_cuda_manual_seed(0)
config = TransformerConfig(num_layers=1, hidden_size=8, num_attention_heads=2, tensor_model_parallel_size=2)
options = {"config": config, "init_method": torch.nn.init.ones_, "bias": False, "skip_bias_add": False}
layer = TERowParallelLinear(8, 8, input_is_parallel=True, is_expert=False, **options)
layer.parallel_mode = None  # how core's SharedExpertMLP turns a layer's communication off
output = layer(torch.ones(2, 1, 4).npu())[0].mean().item()
print(f"a rank's own part of the product is 4, and the layer gives {output}")
raise SystemExit(output != 4)

"""The bridge's LoRA reads `in_features` from Transformer Engine's layers. Those of MindSpeed do not have it.

Bridge de93536e stops earlier, as it does not recognise MindSpeed's layer at all.
Needs MindSpeed 0.16, megatron-core 0.16, Megatron-Bridge and one NPU.
"""

import mindspeed.megatron_adaptor  # noqa: F401  (before Megatron)
import torch
import torch.distributed as dist
from megatron.bridge.peft.utils import get_adapter_attributes_from_linear
from megatron.core import parallel_state
from megatron.core.extensions.transformer_engine import TERowParallelLinear
from megatron.core.transformer import TransformerConfig

dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()
config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1, use_cpu_initialization=True)
options = {"bias": False, "input_is_parallel": True, "skip_bias_add": False, "is_expert": False}
layer = TERowParallelLinear(4, 4, config=config, init_method=torch.nn.init.normal_, **options)
try:
    get_adapter_attributes_from_linear(layer)
except (AttributeError, NotImplementedError) as error:
    raise SystemExit(f"an adapter on a layer of {type(layer).__module__}: {error}") from None

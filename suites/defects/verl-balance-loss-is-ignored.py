"""verl sets the router's balancing type to "none", so `moe_aux_loss_coeff` alone turns no loss on.

Needs verl, megatron-core and triton, on a CPU.
"""

import sys
from unittest.mock import MagicMock

import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe.router import TopKRouter
from verl.workers.config import McoreEngineConfig
from verl.workers.engine.megatron.transformer_impl import MegatronEngine

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()
config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1, num_moe_experts=4, add_bias_linear=False)
bridge = sys.modules["verl.models.mcore.bridge"] = MagicMock()  # it needs Transformer Engine
bridge.AutoBridge.from_hf_pretrained().to_megatron_provider.return_value = config

engine = MagicMock(enable_routing_replay=False, _qat_enabled=False)
engine.model_config = MagicMock(hf_config=MagicMock(["model_type"]), mtp=MagicMock(enable=False), lora={})
engine.engine_config = McoreEngineConfig(
    vanilla_mbridge=False, override_transformer_config={"moe_aux_loss_coeff": 0.01}
)
MegatronEngine._build_tf_config(engine)

is_on = TopKRouter(config, ProcessGroupCollection.use_mpu_process_groups()).is_aux_loss_enabled()
print(f"moe_aux_loss_coeff is {config.moe_aux_loss_coeff}, and the router's balance loss is {'on' if is_on else 'off'}")
raise SystemExit(not is_on)

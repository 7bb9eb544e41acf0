"""With the per-token loss, the router divides its z-loss by the context-parallel size.

That loss is a sum over the rank's own tokens, and `finalize_model_grads` divides by the count of all ranks' tokens.
So a token's gradient should not depend on that size. Needs megatron-core 0.18 and triton, on a CPU.
"""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe.router import TopKRouter

dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=2)  # the z-loss needs no collective
config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1, num_moe_experts=4, add_bias_linear=False)
config.moe_z_loss_coeff, config.calculate_per_token_loss = 0.1, True

gradients = {}
for size in (1, 2):
    parallel_state.initialize_model_parallel(context_parallel_size=size, create_gloo_process_groups=False)
    router = TopKRouter(config, ProcessGroupCollection.use_mpu_process_groups())
    router.set_layer_number(1)
    logits = torch.ones(8 // size, 4, requires_grad=True)  # this rank's part of eight tokens
    (router.apply_z_loss(logits) * 0).sum().backward()
    gradients[size] = round(logits.grad[0, 0].item(), 5)
    parallel_state.destroy_model_parallel()
print(f"one token's gradient from the z-loss, by context_parallel_size: {gradients}")
raise SystemExit(gradients[1] != gradients[2])

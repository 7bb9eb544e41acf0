"""In a padded batch verl gives the model no `padding_mask`, so the router's z-loss trains on the padding.

Here only the padding has token 0. Needs verl, megatron-core and triton, on a CPU.
"""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe.router import TopKRouter
from verl.models.mcore.model_forward import gptmodel_forward_model_engine

torch.compiler.set_stance("force_eager")
torch.cuda.current_device = lambda: "cpu"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()


class Model(torch.nn.Module):
    pre_process = post_process = True
    config = TransformerConfig(
        num_layers=1, hidden_size=4, num_attention_heads=1, num_moe_experts=4, add_bias_linear=False
    )
    config.moe_z_loss_coeff = 0.1

    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(8, 4)
        self.router = TopKRouter(self.config, ProcessGroupCollection.use_mpu_process_groups())
        self.router.set_layer_number(1)

    def forward(
        self, input_ids: torch.Tensor, padding_mask: torch.Tensor | None = None, **others: object
    ) -> torch.Tensor:
        # Megatron's layers put the sequence first.
        weights, _ = self.router(self.embedding(input_ids.T), None if padding_mask is None else padding_mask.T)
        return weights.view(*input_ids.T.shape, -1).transpose(0, 1)


model = Model()
tokens = torch.nested.nested_tensor([torch.arange(1, 8), torch.arange(1, 3)], layout=torch.jagged)
output = gptmodel_forward_model_engine(model, tokens, {}, vision_model=True, pad_token_id=0, data_format="bshd")
(output.values() * 0).sum().backward()  # only the z-loss is left
gradient = model.embedding.weight.grad[0].norm().item()
print(f"the z-loss gives the padding's embedding a gradient of norm {gradient:.2g}")
raise SystemExit(gradient > 0)

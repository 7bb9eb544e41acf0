"""With FSDP2, use_fused_kernels and an untied head, the head's gradient is not averaged over the ranks.

verl makes `lm_head` an FSDP unit of its own. The fused forward reads its weight and never calls it, so FSDP never
reduces its gradient: each rank keeps its own, for its own shard. Needs only verl and a CPU:

    torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 verl-fused-untied-head.py
"""

from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from transformers.modeling_outputs import BaseModelOutput
from verl.models.transformers.monkey_patch import patch_forward_with_backends
from verl.utils.fsdp_utils import apply_fsdp2


class Body(nn.Embedding):
    def forward(self, tokens: torch.Tensor) -> BaseModelOutput:
        return BaseModelOutput(last_hidden_state=super().forward(tokens))


class Model(nn.Module):
    config, _no_split_modules = SimpleNamespace(model_type="qwen3_5", tie_word_embeddings=False), ("Body",)

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.model, self.lm_head = Body(16, 8), nn.Linear(8, 16, bias=False)
        patch_forward_with_backends(self, use_fused_kernels=True, fused_kernels_backend="torch")


dist.init_process_group("gloo")
whole, sharded = Model(), Model()
apply_fsdp2(sharded, {"mesh": init_device_mesh("cpu", (2,))}, {})
tokens = torch.randint(16, (2, 12))
whole(tokens).log_probs.mean().backward()
sharded(tokens[dist.get_rank(), None]).log_probs.mean().backward()

errors = {}
for (name, right), found in zip(whole.named_parameters(), sharded.parameters(), strict=True):
    errors[name] = ((found.grad.full_tensor() - right.grad).norm() / right.grad.norm()).item()
    print(f"the gradient of {name} has the relative error {errors[name]:.2g}")
raise SystemExit(max(errors.values()) > 1e-4)

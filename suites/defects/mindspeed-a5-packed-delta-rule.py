"""On an Ascend 950, MindSpeed's delta rule gives other gradients for packed sequences than for each one alone.

ops/triton/triton_950/chunk_o.py indexes `g` and `dg` without the sequence's start.
Needs MindSpeed 0.16 and one NPU of that kind.
"""

import torch
import torch_npu  # noqa: F401
from mindspeed.core.ssm.chunk_gated_delta_rule import chunk_gated_delta_rule


def gradient_of_k(q: torch.Tensor, k: torch.Tensor, *others: torch.Tensor, **options: torch.Tensor) -> torch.Tensor:
    k = k.clone().requires_grad_()
    output, _ = chunk_gated_delta_rule(q, k, *others, **options)
    return torch.autograd.grad(output.sum(), k)[0].float()


torch.manual_seed(0)
q, k, v = torch.nn.functional.normalize(torch.randn(3, 1, 92, 2, 128), dim=-1).bfloat16().npu()
inputs = q, k, v, -0.1 * torch.rand(1, 92, 2).npu(), torch.rand(1, 92, 2).bfloat16().npu()
alone = torch.cat([gradient_of_k(*(each[:, rows] for each in inputs)) for rows in (slice(70), slice(70, 92))], 1)
packed = gradient_of_k(*inputs, cu_seqlens=torch.tensor([0, 70, 92]).npu())
error = ((packed - alone).norm() / alone.norm()).item()
print(f"packing changes the gradient of k by {error:.2g} of its norm")
raise SystemExit(not error < 0.01)

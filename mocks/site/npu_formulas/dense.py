"""Norm, activation, rotary embedding, loss and weight gradient. Each computes in float32 and rounds once."""

import torch
from torch import Tensor
from torch.nn import functional

from .limits import FLOATS, fused, require, require_tensor

# For BNSD, BSND and SBND: the axes of B and N, and the sets of axes along which cos and sin may be broadcast.
_ROTARY_LAYOUTS = (
    ((0, 1), ((0, 1), (1,), ())),
    ((0, 2), ((0, 2), (2,), ())),
    ((1, 2), ((1, 2), (2,), ())),
)


@fused(models="epsilon")
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-06) -> tuple[Tensor, Tensor]:
    require_tensor("self", self, FLOATS, *range(2, 9))
    require_tensor("gamma", gamma, (self.dtype,), *range(1, 9))  # the docs say 2 to 8, and their example passes 1
    require(self.shape[-gamma.dim() :] == gamma.shape, "gamma must have the shape of self's last dimensions")
    values = self.float()
    rstd = (values.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (values * rstd * gamma.float()).to(self.dtype), rstd.detach()


@fused(models="epsilon")
@torch.no_grad()
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-06) -> tuple[Tensor, Tensor, Tensor]:
    require(x1.shape == x2.shape and x1.dtype == x2.dtype, "x1 and x2 must have one shape and dtype")
    total = x1 + x2
    return *npu_rms_norm(total, gamma, epsilon), total


@fused(models="dim")
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    require_tensor("self", self, FLOATS, *range(1, 9))
    require(self.shape[dim] % 2 == 0, f"dimension {dim} must be even, not {self.shape[dim]}")
    gate, up = self.float().chunk(2, dim)
    return (functional.silu(gate) * up).to(self.dtype)


@fused(models="rotary_mode")
def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    for name, tensor in (("self", self), ("r1", r1), ("r2", r2)):
        require_tensor(name, tensor, FLOATS, 4)
    require(rotary_mode in ("half", "interleave"), f"rotary_mode must be half or interleave, not {rotary_mode}")
    require(self.shape[3] < 896 and self.shape[3] % 2 == 0, f"D must be even and below 896, not {self.shape[3]}")
    require(
        r1.shape == r2.shape and _fits_a_layout(self.shape, r1.shape, rotary_mode),
        f"{list(self.shape)}, {list(r1.shape)} and {list(r2.shape)} are not BNSD, BSND or SBND with B and N below 1000",
    )
    values = self.float()
    if rotary_mode == "half":
        first, second = values.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    else:
        turned = torch.stack([-values[..., 1::2], values[..., ::2]], -1).flatten(-2)
    return (values * r1 + turned * r2).to(self.dtype)


def _fits_a_layout(shape: torch.Size, angles: torch.Size, mode: str) -> bool:
    for (batch, heads), broadcasts in _ROTARY_LAYOUTS:
        largest = max(shape[batch], shape[heads]) if mode == "half" else shape[batch] * shape[heads]
        for axes in broadcasts if mode == "half" else broadcasts[:1]:
            if largest < 1000 and list(angles) == [1 if axis in axes else size for axis, size in enumerate(shape)]:
                return True
    return False


@fused(models="reduction")
def npu_cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
    return_zloss: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_tensor("input", input, FLOATS, 2)
    require_tensor("target", target, (torch.int64,), 1)
    require(0 < len(input) <= 200_000, f"input must have 1 to 200000 rows, not {len(input)}")
    require(len(target) == len(input), "target must have one label for each row of input")
    require(reduction in ("mean", "sum", "none"), f"reduction must be mean, sum or none, not {reduction}")
    log_prob = input.float().log_softmax(-1)
    loss = functional.nll_loss(log_prob, target, reduction=reduction).reshape(-1)
    return loss.to(input.dtype), log_prob.detach().to(input.dtype), input.new_empty(0), input.new_empty(0)


@fused()
def npu_matmul_add_fp32(x: Tensor, weight: Tensor, C: Tensor) -> None:
    """C += x.T @ weight: MindSpeed's extension, with the dtypes of its docs/zh/ops/npu_matmul_add.md."""
    require_tensor("x", x, (torch.float16, torch.bfloat16), 2)
    require_tensor("weight", weight, (x.dtype,), 2)
    require_tensor("C", C, (torch.float32,), 2)
    require(len(x) == len(weight) and C.shape == (x.shape[1], weight.shape[1]), "C must have the shape of x.T @ weight")
    C.addmm_(x.detach().float().T, weight.detach().float())


_npu_matmul_add_fp32 = npu_matmul_add_fp32  # ATB's, with which vllm-ascend warms up

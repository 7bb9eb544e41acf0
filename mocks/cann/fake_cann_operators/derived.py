"""The operators that only the real wheel calls: its derivatives, and its own forms of torch's operators.

Each is made from the simulated device's formula, where there is one, so that the two cannot disagree.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from npu_formulas import attention, dense, experts
from torch import Tensor

FORMULAS: dict[str, Callable[..., Any]] = {}
_BITS = 8
_MASK_BLOCK = 128  # a dropout mask has a bit for each element, in whole blocks

Formula = TypeVar("Formula", bound=Callable[..., Any])


def formula(function: Formula) -> Formula:
    FORMULAS[function.__name__] = function
    return function


def _gradients(function: Callable[..., Tensor], upstream: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        return tuple(torch.autograd.grad(function(*leaves), leaves, upstream))


@formula
def npu_fusion_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    pre_tockens: int = attention.NO_BAND,
    next_tockens: int = attention.NO_BAND,
    sparse_mode: int = 0,
) -> tuple[Tensor | None, ...]:
    """What the wheel makes of scaled_dot_product_attention."""
    band: dict[str, Any] = {"pre_tockens": pre_tockens, "next_tockens": next_tockens, "sparse_mode": sparse_mode}
    results = attention.npu_fusion_attention(
        query, key, value, head_num, input_layout, atten_mask=atten_mask, scale=scale, **band
    )
    return *results[:3], None, None, None


@formula
def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    pre_tockens: int = attention.NO_BAND,
    next_tockens: int = attention.NO_BAND,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
) -> tuple[Tensor | None, ...]:
    """The simulated device has it for SBH alone, because only there does the forward formula give the statistics."""
    options: dict[str, Any] = {"head_num": head_num, "input_layout": input_layout, "atten_mask": atten_mask}
    options |= {"pre_tockens": pre_tockens, "next_tockens": next_tockens, "sparse_mode": sparse_mode}
    if input_layout == "SBH":
        options |= {"softmax_max": softmax_max, "softmax_sum": softmax_sum, "attention_in": attention_in}
        return attention.npu_fusion_attention_grad(query, key, value, dy, scale_value=scale_value, **options)
    options |= {"actual_seq_qlen": actual_seq_qlen or None, "actual_seq_kvlen": actual_seq_kvlen or None}

    def forward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return attention.npu_fusion_attention(q, k, v, scale=scale_value, **options)[0]

    return *_gradients(forward, dy, query, key, value), None, None


FORMULAS["npu_fusion_attention_grad_v3"] = npu_fusion_attention_grad


@formula
def npu_rms_norm_backward(dy: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    """Written out, because it is given `rstd` and not the epsilon."""
    normed, scaled = self.float() * rstd, dy.float() * gamma.float()
    centred = scaled - normed * (scaled * normed).mean(tuple(range(-gamma.dim(), 0)), keepdim=True)
    return (centred * rstd).to(self.dtype), (dy.float() * normed).sum_to_size(gamma.shape)


@formula
def npu_swiglu_backward(grad_output: Tensor, self: Tensor, dim: int = -1) -> Tensor:
    return _gradients(partial(dense.npu_swiglu, dim=dim), grad_output, self)[0]


@formula
def npu_rotary_mul_backward(
    grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half"
) -> tuple[Tensor, ...]:
    return _gradients(partial(dense.npu_rotary_mul, rotary_mode=rotary_mode), grad, self, r1, r2)


@formula
def npu_cross_entropy_loss_backward(
    grad_loss: Tensor, log_prob: Tensor, target: Tensor, reduction: str = "mean"
) -> Tensor:
    """Log-probabilities are logits too, with the same gradient."""

    def loss(logits: Tensor) -> Tensor:
        return dense.npu_cross_entropy_loss(logits, target, reduction=reduction)[0]

    return _gradients(loss, grad_loss, log_prob)[0]


@formula
def npu_moe_token_permute_grad_v2(grad_permuted_tokens: Tensor, sorted_indices: Tensor, num_topK: int) -> Tensor:
    return experts.npu_moe_token_unpermute(grad_permuted_tokens, sorted_indices).unflatten(0, (-1, num_topK)).sum(1)


@formula
def _npu_moe_token_unpermute(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return experts.npu_moe_token_unpermute(permuted_tokens, sorted_indices, probs), permuted_tokens


@formula
def npu_moe_token_unpermute_grad_v2(
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    permuted_tokens: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    if probs is None:
        return grad_unpermuted_tokens[sorted_indices.argsort()], None

    def forward(rows: Tensor, weights: Tensor) -> Tensor:
        return experts.npu_moe_token_unpermute(rows, sorted_indices, weights)

    return _gradients(forward, grad_unpermuted_tokens, permuted_tokens, probs)


@formula
def npu_moe_token_unpermute_grad(
    permuted_tokens: Tensor, grad_unpermuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None
) -> tuple[Tensor | None, ...]:
    return npu_moe_token_unpermute_grad_v2(grad_unpermuted_tokens, sorted_indices, probs, permuted_tokens)


@formula
def _npu_dropout(self: Tensor, p: float) -> tuple[Tensor, Tensor]:
    blocks = math.ceil(self.numel() / _MASK_BLOCK)
    kept = torch.rand(blocks * _MASK_BLOCK // _BITS, _BITS) >= p
    mask = (kept.long() << torch.arange(_BITS)).sum(1).byte()
    return npu_dropout_backward(self, mask, p), mask


@formula
def npu_dropout_backward(grad_output: Tensor, mask: Tensor, p: float) -> Tensor:
    kept = ((mask[:, None] >> torch.arange(_BITS)) & 1).flatten()[: grad_output.numel()]
    return grad_output * kept.view(grad_output.shape) / (1 - p)


@formula
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    return _npu_dropout(input, 0.0 if train is False else p)


@formula
def native_dropout_backward(grad_output: Tensor, mask: Tensor, scale: float) -> Tensor:
    return npu_dropout_backward(grad_output, mask, 1 - 1 / scale)


@formula
def matmul_backward(grad: Tensor, self: Tensor, other: Tensor) -> tuple[Tensor, ...]:
    return _gradients(torch.matmul, grad, self, other)


@formula
def histc(self: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The CPU's takes no integers."""
    return torch.histc(self.double(), bins, min, max).to(self.dtype)

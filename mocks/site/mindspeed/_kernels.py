"""The three kernels of flash-linear-attention that core's GatedDeltaNet calls, in plain torch."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional


def spans(length: int, boundaries: Tensor | None) -> list[slice]:
    """The sequences of a packed row, or the whole row."""
    edges = [0, length] if boundaries is None else boundaries.tolist()
    if edges[0] != 0 or edges[-1] != length:
        raise ValueError(f"the boundaries {edges} do not cover the {length} tokens")
    return [slice(start, end) for start, end in itertools.pairwise(edges)]


def l2norm(x: Tensor, eps: float = 1e-6) -> Tensor:
    exact = x.float()
    return (exact * torch.rsqrt(exact.square().sum(-1, keepdim=True) + eps)).to(x.dtype)


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    initial_state: None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, None]:
    if activation not in ("silu", "swish") or initial_state is not None or output_final_state:
        raise NotImplementedError("the stand-in models only a stateless convolution followed by SiLU")
    channels, width = weight.shape
    rows = (functional.pad(x[:, span].mT, (width - 1, 0)) for span in spans(x.shape[1], cu_seqlens))
    mixed = torch.cat([functional.conv1d(row, weight[:, None], bias, groups=channels) for row in rows], dim=-1)
    return functional.silu(mixed).mT, None


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, None]:
    if q.dtype == torch.float32:
        raise ValueError("ChunkGatedDeltaRuleFunction does not support float32. Please use bfloat16.")
    if initial_state is not None or output_final_state:
        raise NotImplementedError("the stand-in models no recurrent state across calls")
    if use_qk_l2norm_in_kernel:
        q, k = l2norm(q), l2norm(k)
    by_head = [tensor.float().transpose(1, 2) for tensor in (q, k, v, g, beta)]
    parts = [_delta_rule(*(tensor[:, :, span] for tensor in by_head)) for span in spans(q.shape[1], cu_seqlens)]
    return torch.cat(parts, dim=2).transpose(1, 2).to(v.dtype), None


def _delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """A whole sequence as one triangular system, where transformers, the reference, carries a state between chunks.

    Token t writes u[t] = beta[t] (v[t] - sum over s < t of decay[t, s] (k[t] . k[s]) u[s]), and reads the same sum
    over s <= t with q[t] in the place of k[t].
    """
    steps = g[..., :, None].expand(*g.shape, g.shape[-1]).tril(-1)
    decay = steps.cumsum(-2).exp().tril()  # summed for each pair, as a difference of long sums would lose digits
    overlap = beta[..., None] * decay * (k @ k.mT)
    written = torch.linalg.solve_triangular(overlap, beta[..., None] * v, upper=False, unitriangular=True)
    return (decay * (q @ k.mT)) @ written * k.shape[-1] ** -0.5

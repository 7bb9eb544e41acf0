"""What each fused operator should compute, in the simplest form. These run on the host, in float64."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor


def rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> Tensor:
    return gamma * x / torch.sqrt((x * x).sum(-1, keepdim=True) / x.shape[-1] + epsilon)


def swiglu(x: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x[..., :half] / (1 + torch.exp(-x[..., :half])) * x[..., half:]


def rotary(x: Tensor, angles: Tensor) -> Tensor:
    """Each pair of features, half a head apart, is a complex number that turns by its angle."""
    half = x.shape[-1] // 2
    turned = torch.complex(x[..., :half], x[..., half:]) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.stack([row.exp().sum().log() - row[label] for row, label in zip(logits, labels, strict=True)])


def slots_by_expert(experts: Tensor) -> list[tuple[int, int]]:
    """Each (token, choice), ordered by the expert chosen and then by token."""
    slots = [(token, choice) for token in range(experts.shape[0]) for choice in range(experts.shape[1])]
    return sorted(slots, key=lambda slot: int(experts[slot]))


def permute(tokens: Tensor, experts: Tensor) -> Tensor:
    return torch.stack([tokens[token] for token, _ in slots_by_expert(experts)])


def unpermute(rows: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
    row_of = dict(zip(slots_by_expert(experts), rows, strict=True))
    tokens, choices = map(range, experts.shape)
    return torch.stack([sum(weights[token, k] * row_of[token, k] for k in choices) for token in tokens])


def grouped_matmul(x: Tensor, weights: Tensor, sizes: Sequence[int]) -> Tensor:
    expert_of_row = [expert for expert, size in enumerate(sizes) for _ in range(size)]
    return torch.stack([row @ weights[expert] for row, expert in zip(x, expert_of_row, strict=True)])


def attention(query: Tensor, key: Tensor, value: Tensor, scale: float, causal: bool) -> Tensor:
    """One sequence, as [token, head, feature]. A causal query's last token sees every key."""
    heads, hidden_keys = [], torch.ones(len(query), len(key)).triu(len(key) - len(query) + 1).bool()
    for head in range(query.shape[1]):
        shared = head * key.shape[1] // query.shape[1]
        scores = scale * query[:, head] @ key[:, shared].T
        scores = scores.masked_fill(hidden_keys, -math.inf) if causal else scores
        heads.append(scores.softmax(-1) @ value[:, shared])
    return torch.stack(heads, 1)


def batched_attention(query: Tensor, key: Tensor, value: Tensor, scale: float, causal: bool) -> Tensor:
    return torch.stack([attention(*sequence, scale, causal) for sequence in zip(query, key, value, strict=True)])


def packed_attention(query: Tensor, key: Tensor, value: Tensor, scale: float, ends: Sequence[int]) -> Tensor:
    spans = [slice(*span) for span in pairwise([0, *ends])]
    return torch.cat([attention(query[span], key[span], value[span], scale, True) for span in spans])


def gated_delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """Equation 10 of Gated Delta Networks, arXiv:2412.06464, one token at a time."""
    state, outputs = q.new_zeros(*q[:, 0].shape, v.shape[-1]), []
    for t in range(q.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        error = v[:, t] - torch.einsum("bhk,bhkv->bhv", k[:, t], state)
        state = state + torch.einsum("bhk,bhv,bh->bhkv", k[:, t], error, beta[:, t])
        outputs.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state))
    return torch.stack(outputs, 1) / q.shape[-1] ** 0.5


def top_experts(logits: Tensor, count: int) -> Tensor:
    """Each expert's probability, or 0 where `count` others have a higher one."""
    scores = logits.exp() / logits.exp().sum(-1, keepdim=True)
    return scores * ((scores[:, None, :] > scores[:, :, None]).sum(-1) < count)


def top_k_top_p(logits: Tensor, k: int, p: float) -> Tensor:
    """Of the k likeliest tokens, the fewest that together have the share p of their probability."""
    likeliest = logits.argsort(descending=True)[:k]
    kept, share = torch.full_like(logits, -math.inf), 0.0
    for token, probability in zip(likeliest, logits[likeliest].softmax(-1), strict=True):
        if share < p:
            kept[token] = logits[token]
        share += float(probability)
    return kept

"""Permutation by a routing map. The formulas are those of moe/*_with_routing_map in hicann/ops-transformer.

These are the bare kernels, whose derivatives MindSpeed calls by itself. Dropping and padding is not modelled.
"""

import torch
from torch import Tensor

from .limits import FLOATS, fused, not_modelled, on_host, require, require_tensor


@fused(models="probs num_out_tokens")
def npu_moe_token_permute_with_routing_map(
    tokens: Tensor,
    routing_map: Tensor,
    *,
    probs: Tensor | None = None,
    num_out_tokens: int | None = None,
    drop_and_pad: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor]:
    require_tensor("tokens", tokens, FLOATS, 2)
    require_tensor("routing_map", routing_map, (torch.bool, torch.int8), 2)
    require(len(routing_map) == len(tokens), "routing_map must have one row for each token")
    top_k = (len(tokens) if num_out_tokens is None else int(num_out_tokens)) // len(tokens)
    chosen = on_host(routing_map).bool().sum(1)
    require(top_k < 512 and bool((chosen == top_k).all()), f"every row of routing_map must choose {top_k}, below 512")
    by_expert = routing_map.bool().T
    sources = torch.arange(len(tokens), device=tokens.device).expand_as(by_expert)[by_expert]
    permuted_probs = None if probs is None else probs.detach().T[by_expert]
    return tokens.detach()[sources], permuted_probs, sources.argsort(stable=True).int()


@fused()
def npu_moe_token_permute_with_routing_map_grad(
    permuted_token_out_grad: Tensor,
    probs_grad: Tensor | None,
    sorted_indices: Tensor,
    routing_map: Tensor,
    experts_num: int,
    tokens_num: int,
    drop_and_pad: bool,
) -> tuple[Tensor, Tensor | None]:
    if drop_and_pad:
        raise not_modelled("drop_and_pad")
    tokens_grad = _summed(permuted_token_out_grad, sorted_indices, tokens_num)
    if probs_grad is None:
        return tokens_grad, None
    spread = probs_grad.new_zeros(experts_num, tokens_num)
    spread[routing_map.bool().T] = probs_grad
    return tokens_grad, spread.T.contiguous()


@fused(models="routing_map")
def _npu_moe_token_unpermute_with_routing_map(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    restore_shape: list[int],
    *,
    probs: Tensor | None = None,
    routing_map: Tensor | None = None,
    drop_and_pad: bool = False,
) -> tuple[Tensor, None, None, None]:
    """The other results serve only `probs` and `drop_and_pad`."""
    return _summed(permuted_tokens, sorted_indices, restore_shape[0]), None, None, None


@fused(models="routing_map")
def npu_moe_token_unpermute_with_routing_map(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    restore_shape: list[int],
    *,
    probs: Tensor | None = None,
    routing_map: Tensor | None = None,
    drop_and_pad: bool = False,
) -> Tensor:
    """MindSpeed only looks for this name, and without it turns the fusion off."""
    raise not_modelled("the differentiable npu_moe_token_unpermute_with_routing_map")


@fused()
def npu_moe_token_unpermute_with_routing_map_grad(
    unpermuted_tokens_grad: Tensor,
    out_index: Tensor,
    permuted_token_id: Tensor,
    routing_map: Tensor | None,
    permuted_tokens: Tensor | None,
    probs: Tensor | None,
    drop_and_pad: bool,
    restore_shape: list[int],
) -> tuple[Tensor, None]:
    if drop_and_pad or probs is not None:
        raise not_modelled("drop_and_pad or probs")
    return unpermuted_tokens_grad[out_index.argsort() // (len(out_index) // restore_shape[0])], None


def _summed(rows: Tensor, sorted_indices: Tensor, tokens: int) -> Tensor:
    require_tensor("the permuted tokens", rows, FLOATS, 2)
    require_tensor("sorted_indices", sorted_indices, (torch.int32,), 1)
    return rows.detach()[sorted_indices.long()].unflatten(0, (tokens, -1)).float().sum(1).to(rows.dtype)

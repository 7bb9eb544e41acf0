"""Mixture-of-experts routing and the grouped matmul.

The wheel's docs lag behind the kernels here: they give the permutations bfloat16 and int64 only, and the matmul no
group_type 2, though verl passes int32 and 2 on every step. Those limits follow CANN's operator reference instead.
They also want the groups to take every row, and vllm-ascend leaves the rows of other ranks' experts out.
"""

import torch
from torch import Tensor

from .limits import FLOATS, INDICES, fused, generation, listed, not_modelled, require, require_tensor

_BY_ROWS, _BY_INNER_AXIS = 0, 2


@fused(models="num_out_tokens")
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    if num_out_tokens not in (None, 0, indices.numel()):
        raise not_modelled("npu_moe_token_permute with dropped tokens")
    require_tensor("tokens", tokens, FLOATS, 2)
    require_tensor("indices", indices, INDICES, 1, 2)
    top_k = indices.shape[1] if indices.dim() == 2 else 1
    require(len(indices) == len(tokens), "indices must have one row for each token")
    require(top_k <= 512 and indices.numel() < 16_777_215, "topK must be at most 512, and indices fewer than 16777215")
    order = indices.flatten().argsort(stable=True)
    return tokens[order // top_k], order.argsort().int()


@fused(models="probs restore_shape")  # only the padded mode reads the latter
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: list[int] | None = None,
) -> Tensor:
    require_tensor("permuted_tokens", permuted_tokens, FLOATS, 2)
    require_tensor("sorted_indices", sorted_indices, INDICES, 1)
    rows = permuted_tokens[sorted_indices.long()]
    if min(listed(sorted_indices), default=0) < 0:  # vllm-ascend passes -1 for another rank's expert, on A5 alone
        require(generation() == "a5", "sorted_indices must not be negative")
        rows = rows.where(sorted_indices[:, None] >= 0, 0)
    if probs is None:
        return rows
    require_tensor("probs", probs, FLOATS, 2)
    require(probs.numel() == len(rows), "probs must have one value for each of sorted_indices")
    return (rows.unflatten(0, probs.shape).float() * probs.float().unsqueeze(-1)).sum(1).to(rows.dtype)


@fused(models="group_list split_item group_type group_list_type")
@torch.no_grad()  # the real operator has no derivative, which is why verl wraps it in an autograd.Function
def npu_grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    bias: list[Tensor] | None = None,
    scale: list[Tensor] | None = None,
    offset: list[Tensor] | None = None,
    antiquant_scale: list[Tensor] | None = None,
    antiquant_offset: list[Tensor] | None = None,
    per_token_scale: list[Tensor] | None = None,
    group_list: Tensor | None = None,
    activation_input: list[Tensor] | None = None,
    activation_quant_scale: list[Tensor] | None = None,
    activation_quant_offset: list[Tensor] | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: list[int] | None = None,
    output_dtype: int | None = None,
    x_dtype: int | None = None,
    weight_dtype: int | None = None,
    scale_dtype: int | None = None,
    per_token_scale_dtype: int | None = None,
) -> list[Tensor]:
    if len(x) != 1 or group_type not in (_BY_ROWS, _BY_INNER_AXIS) or not torch.is_tensor(group_list):
        raise not_modelled("npu_grouped_matmul beyond one x, a tensor group_list and group_type 0 or 2")
    left, right = x[0], weight[0]
    require(split_item in (2, 3), f"split_item must be 2 or 3 for a single output, not {split_item}")
    require_tensor("x", left, FLOATS, 2)
    if len(weight) > 1:  # a matrix for each group, as MindSpeed gives them; see op-plugin's page for this operator
        require(group_type == _BY_ROWS and len(weight) <= 128, "a list of weights takes group_type 0, and up to 128")
        require(left.dtype != torch.float32, "float32 takes only a single x, a single weight and a single output")
        right = torch.stack(list(weight))
    require_tensor("weight", right, (left.dtype,), 3 if group_type == _BY_ROWS else 2)
    require(max(_inner_size(left), _inner_size(right)) < 65536, "the innermost axis must be shorter than 65536")
    sizes = _group_sizes(group_list, group_list_type)
    if group_type == _BY_INNER_AXIS:
        require(sum(sizes) == len(right), f"the groups {sizes} must add up to {len(right)}")
        return [torch.stack([a @ b for a, b in zip(left.split(sizes, 1), right.split(sizes), strict=True)])]
    require(len(sizes) == len(right), f"group_list has {len(sizes)} groups, but weight has {len(right)}")
    require(sum(sizes) <= len(left), f"the groups {sizes} must add up to at most {len(left)}")
    *groups, left_out = left.split([*sizes, len(left) - sum(sizes)])
    undefined = left.new_full((len(left_out), right.shape[2]), torch.nan)
    return [torch.cat([*(rows @ matrix for rows, matrix in zip(groups, right, strict=True)), undefined])]


def _inner_size(tensor: Tensor) -> int:
    return tensor.shape[-1 if tensor.stride(-1) == 1 else -2]


def _group_sizes(group_list: Tensor, group_list_type: int | None) -> list[int]:
    require_tensor("group_list", group_list, (torch.int64,), 1)
    require(group_list_type in (0, 1), f"group_list_type must be 0 or 1, not {group_list_type}")
    require(len(group_list) <= 1024, "there may be at most 1024 groups")
    require(group_list_type == 0 or len(group_list) != 1, "a group_list of sizes must not have length 1")
    sizes = listed(group_list if group_list_type == 1 else group_list.diff(prepend=group_list.new_zeros(1)))
    require(min(sizes, default=0) >= 0, f"the groups {sizes} must not be negative")
    return sizes

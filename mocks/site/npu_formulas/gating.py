"""An inference engine's choice of experts, and its tokens in their order."""

import torch
from torch import Tensor

from .limits import FLOATS, fused, not_modelled, require, require_tensor

_COUNTS = 1  # of expert_tokens_num_type; the others are running totals and pairs


@fused(models="group_select_mode out_flag routed_scaling_factor eps")
def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """A softmax over one group of experts, in which `group_select_mode` and `eps` have no part."""
    require_tensor("x", x, FLOATS, 2)
    require(1 <= k <= x.shape[1] <= 2048, "k must be from 1 to the number of experts, which is at most 2048")
    scores = x.float().softmax(-1)
    weights, chosen = scores.topk(k)
    return (weights * routed_scaling_factor).to(x.dtype), chosen.int(), scores


@fused(models="active_num expert_num expert_tokens_num_type expert_tokens_num_flag active_expert_range")
@torch.no_grad()
def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: list[int] = [],  # noqa: B006  (the real default)
    row_idx_type: int = 0,
    x_dtype: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The rows by expert, each choice's row (-1 for an expert outside the range), and the range's counts."""
    if expert_tokens_num_type != _COUNTS or 0 < active_num < expert_idx.numel():
        raise not_modelled("npu_moe_init_routing_v2 with running totals or dropped tokens")
    require_tensor("x", x, FLOATS, 2)
    require_tensor("expert_idx", expert_idx, (torch.int32,), 2)
    require(len(x) == len(expert_idx), "expert_idx must have one row for each token")
    first, last = active_expert_range or (0, expert_num)
    require(0 <= first < last <= expert_num <= 10240, "the range must lie within expert_num, which is at most 10240")
    chosen = expert_idx.flatten().long()
    active = (chosen >= first) & (chosen < last)
    order = chosen.where(active, expert_num).argsort(stable=True)
    counts = (chosen[:, None] == torch.arange(first, last, device=x.device)).sum(0)
    rows = x[order // expert_idx.shape[1]].where(active[order, None], torch.nan)  # the rest is undefined
    scales = x.new_full(chosen.shape, torch.nan, dtype=torch.float32)  # undefined without quantisation
    return rows, order.argsort().where(active, -1).int(), counts, scales

"""Expert parallelism's fused dispatch and combine (MC2), over an all-to-all.

The limits are A3's, from docs/context/torch_npu-npu_moe_distribute_dispatch_v2.md in Ascend/op-plugin. What one
passes to the other has a form of its own here, which that page allows.
"""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.distributed_c10d import _resolve_process_group

from .limits import HALVES, fused, listed, not_modelled, require, require_tensor


@fused(models="x_active_mask expert_scales group_tp tp_world_size global_bs expert_token_nums_type")
@torch.no_grad()
def npu_moe_distribute_dispatch_v2(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expert_scales: Tensor | None = None,
    elastic_info: Tensor | None = None,
    performance_info: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
    y_dtype: int | None = None,
    x_dtype: int | None = None,
    scales_dtype: int | None = None,
) -> tuple[Tensor, None, Tensor, Tensor, Tensor, None, None]:
    require_tensor("x", x, HALVES, 2)
    require(1024 <= x.shape[1] <= 8192, f"H must be from 1024 to 8192, not {x.shape[1]}")
    require(expert_token_nums_type in (0, 1), "expert_token_nums_type must be 0 or 1")
    group = _group(group_ep, ep_world_size, ep_rank_id, tp_world_size)
    order, sent = _outgoing(expert_ids, x_active_mask, moe_expert_num, ep_world_size)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=group)
    rows = _exchange(x[order // expert_ids.shape[1]], sent, received, group)
    experts = torch.tensor(
        [expert for counts in listed(received) for expert, count in enumerate(counts) for _ in range(count)]
    )
    by_expert = experts.argsort(stable=True).to(x.device)
    room = (global_bs or len(x) * ep_world_size) * min(received.shape[1], expert_ids.shape[1])
    expanded = torch.nn.functional.pad(rows[by_expert], (0, 0, 0, room - len(rows)), value=torch.nan)
    counts = received.sum(0) if expert_token_nums_type else received.sum(0).cumsum(0)
    return expanded, None, by_expert.int(), counts, received.int(), None, None


@fused(models="x_active_mask group_tp tp_world_size global_bs")
@torch.no_grad()
def npu_moe_distribute_combine_v2(
    expand_x: Tensor,
    expert_ids: Tensor,
    assist_info_for_combine: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    elastic_info: Tensor | None = None,
    ori_x: Tensor | None = None,
    const_expert_alpha_1: Tensor | None = None,
    const_expert_alpha_2: Tensor | None = None,
    const_expert_v: Tensor | None = None,
    performance_info: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    expert_shard_type: int = 0,
    shared_expert_num: int = 1,
    shared_expert_rank_num: int = 0,
    global_bs: int = 0,
    comm_quant_mode: int = 0,
    comm_alg: str = "",
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> Tensor:
    require_tensor("expand_x", expand_x, HALVES, 2)
    require_tensor("expert_scales", expert_scales, (torch.float32,), 2)
    group = _group(group_ep, ep_world_size, ep_rank_id, tp_world_size)
    order, sent = _outgoing(expert_ids, x_active_mask, moe_expert_num, ep_world_size)
    choices = expand_x.new_zeros(expert_ids.numel(), expand_x.shape[1])
    choices[order] = _exchange(expand_x[assist_info_for_combine.argsort()], ep_send_counts, sent, group)
    return (choices.unflatten(0, expert_ids.shape).float() * expert_scales[..., None]).sum(1).to(expand_x.dtype)


def _group(name: str, size: int, rank: int, tp_size: int) -> dist.ProcessGroup:
    if tp_size > 1:
        raise not_modelled("a dispatch that also gathers over TP")
    group: dist.ProcessGroup = _resolve_process_group(name)
    require((size, rank) == (group.size(), group.rank()), "ep_world_size and ep_rank_id must be those of group_ep")
    return group


def _outgoing(expert_ids: Tensor, mask: Tensor | None, experts: int, ranks: int) -> tuple[Tensor, Tensor]:
    """The active choices in order of expert, and how many go to each, as [ranks, experts of one rank]."""
    require_tensor("expert_ids", expert_ids, (torch.int32,), 2)
    require(0 < len(expert_ids) <= 512 and expert_ids.shape[1] <= min(16, experts), "BS is at most 512, and K 16")
    require(experts % ranks == 0, "moe_expert_num must be a multiple of ep_world_size")
    if mask is not None:
        require_tensor("x_active_mask", mask, (torch.bool,), 1)
        require(listed(mask) == sorted(listed(mask), reverse=True), "x_active_mask must have every true first")
    chosen = (expert_ids if mask is None else expert_ids.where(mask[:, None], experts)).flatten()
    sent = (chosen[:, None] == torch.arange(experts, device=chosen.device)).sum(0)
    return chosen.argsort(stable=True)[: sum(listed(sent))], sent.view(ranks, -1)


def _exchange(rows: Tensor, sent: Tensor, received: Tensor, group: dist.ProcessGroup) -> Tensor:
    incoming, outgoing = listed(received.sum(1)), listed(sent.sum(1))
    output = rows.new_empty(sum(incoming), rows.shape[1])
    dist.all_to_all_single(output, rows, incoming, outgoing, group)
    return output

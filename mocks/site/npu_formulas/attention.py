"""npu_fusion_attention, which is flash attention on an NPU, and the gradient that ring attention calls by itself."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from .limits import FLOATS, fused, not_modelled, on_host, require, require_tensor

_RANKS = {"BSH": 3, "SBH": 3, "BSND": 4, "BNSD": 4, "TND": 3}
_GIVEN_MASK, _WHOLE_MASK, _CAUSAL_FROM_TOP_LEFT, _CAUSAL_FROM_BOTTOM_RIGHT = range(4)
NO_BAND = 2147483647


@fused(models="atten_mask scale pre_tockens next_tockens actual_seq_qlen actual_seq_kvlen sparse_mode")
def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor | None, Tensor | None, None, int, int, int]:
    """The softmax statistics double the cost, so only SBH, the layout of MindSpeed's ring attention, gets them."""
    require(input_layout in _RANKS, f"input_layout must be one of {list(_RANKS)}, not {input_layout}")
    require_tensor("query", query, FLOATS, _RANKS[input_layout])
    require_tensor("key", key, (query.dtype,), query.dim())
    require_tensor("value", value, (query.dtype,), query.dim())
    q, k, v = _as_bnsd(query, key, value, head_num, input_layout)
    _check_shapes(q, k, v, head_num)
    _check_band(atten_mask, sparse_mode, pre_tockens, next_tockens)
    attend = partial(_attend, scale=scale, mask=atten_mask, mode=sparse_mode)
    if input_layout == "TND":
        q_sizes, kv_sizes = _lengths(actual_seq_qlen, len(query)), _lengths(actual_seq_kvlen, len(key))
        require(len(q_sizes) == len(kv_sizes), "actual_seq_qlen and actual_seq_kvlen must be equally long")
        _check_mask(atten_mask, sparse_mode, max(q_sizes), max(kv_sizes))
        output = torch.cat(list(map(attend, q.split(q_sizes, 2), k.split(kv_sizes, 2), v.split(kv_sizes, 2))), 2)
    else:
        _check_mask(atten_mask, sparse_mode, q.shape[2], k.shape[2])
        output = attend(q, k, v)
    largest, total = _statistics(q, k, scale, atten_mask, sparse_mode) if input_layout == "SBH" else (None, None)
    return _from_bnsd(output, input_layout).to(query.dtype).contiguous(), largest, total, None, 0, 0, 0


@fused(models="atten_mask softmax_max softmax_sum attention_in scale_value pre_tockens next_tockens sparse_mode")
@torch.no_grad()
def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, None, None]:
    """The statistics and the output may be those of a longer row, of which these keys are a part."""
    if input_layout != "SBH" or softmax_max is None or softmax_sum is None or attention_in is None:
        raise not_modelled("npu_fusion_attention_grad in another layout than SBH, or without the forward results")
    q, k, v = (each.float() for each in _as_bnsd(query, key, value, head_num, input_layout))
    output, of_output, _ = (each.float() for each in _as_bnsd(attention_in, dy, dy, head_num, input_layout))
    _check_shapes(q, k, v, head_num)
    _check_band(atten_mask, sparse_mode, pre_tockens, next_tockens)
    _check_mask(atten_mask, sparse_mode, q.shape[2], k.shape[2])
    weights = (_scores(q, k, scale_value, atten_mask, sparse_mode) - softmax_max[..., :1]).exp() / softmax_sum[..., :1]
    group = head_num // k.shape[1]
    k, v = (each.repeat_interleave(group, 1) for each in (k, v))
    of_scores = weights * (of_output @ v.mT - (of_output * output).sum(-1, keepdim=True)) * scale_value
    of_k, of_v = (each.unflatten(1, (-1, group)).sum(2) for each in (of_scores.mT @ q, weights.mT @ of_output))
    of_q, of_k, of_v = (_from_bnsd(it, input_layout).to(query.dtype).contiguous() for it in (of_scores @ k, of_k, of_v))
    return of_q, of_k, of_v, None, None


def _as_bnsd(query: Tensor, key: Tensor, value: Tensor, heads: int, layout: str) -> list[Tensor]:
    tensors = [query, key, value]
    if layout == "BNSD":
        return tensors
    if layout == "TND":
        tensors = [tensor.unsqueeze(0) for tensor in tensors]
    elif layout != "BSND":
        require(heads > 0 and query.shape[2] % heads == 0, f"H must be a multiple of head_num {heads}")
        kv_heads = key.shape[2] * heads // query.shape[2]
        tensors = [tensor.unflatten(2, (n, -1)) for tensor, n in zip(tensors, (heads, kv_heads, kv_heads), strict=True)]
    return [tensor.permute(1, 2, 0, 3) if layout == "SBH" else tensor.transpose(1, 2) for tensor in tensors]


def _from_bnsd(output: Tensor, layout: str) -> Tensor:
    if layout == "BNSD":
        return output
    output = output.permute(2, 0, 1, 3) if layout == "SBH" else output.transpose(1, 2)
    if layout == "TND":
        return output.squeeze(0)
    return output if layout == "BSND" else output.flatten(2)


def _check_shapes(q: Tensor, k: Tensor, v: Tensor, head_num: int) -> None:
    (batch, heads, length, depth), kv_heads = q.shape, k.shape[1]
    require(k.shape[:3] == v.shape[:3] and len(k) == batch, "key and value must agree in B, N and S, and query in B")
    require(heads == head_num and 1 <= heads <= 256, f"query has {heads} heads; head_num must match, from 1 to 256")
    require(kv_heads and heads % kv_heads == 0, f"{heads} query heads are no multiple of {kv_heads} key heads")
    require(1 <= v.shape[3] <= k.shape[3] == depth <= 768, "head sizes must satisfy 1 <= Dv <= Dk = Dq <= 768")
    require(all(1 <= size <= 1 << 20 for size in (length, k.shape[2])), "S must be from 1 to 1M")


def _check_band(mask: Tensor | None, mode: int, before: int, after: int) -> None:
    if mask is not None and mode == _GIVEN_MASK and min(before, after) < NO_BAND:
        raise not_modelled("pre_tockens and next_tockens in sparse_mode 0")  # modes 1 to 3 ignore them


def _check_mask(mask: Tensor | None, mode: int, queries: int, keys: int) -> None:
    if mask is None:
        return
    if mode not in range(4):
        raise not_modelled(f"sparse_mode {mode} of npu_fusion_attention")
    require_tensor("atten_mask", mask, (torch.bool, torch.uint8), 2, 4)
    if mode in (_GIVEN_MASK, _WHOLE_MASK):
        require(mask.shape[-2:] == (queries, keys), f"atten_mask must end in Sq x Skv, which is {queries} x {keys}")
        return
    check_causal_mask(mask, (torch.bool, torch.uint8))


def check_causal_mask(mask: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    require_tensor("atten_mask", mask, dtypes, 2)
    require(mask.shape == (2048, 2048), "a causal sparse_mode takes the compressed 2048 x 2048 atten_mask")
    # With another mask, the real kernel is documented to give wrong results. A corner shows the usual mistakes.
    corner = on_host(mask)[:2, :2].bool().tolist()
    require(corner == [[False, True], [False, False]], "a causal sparse_mode must keep the lower-triangular part")


def _lengths(ends: Sequence[int] | None, tokens: int) -> list[int]:
    listed = [int(end) for end in (() if ends is None else ends)]
    require(1 <= len(listed) <= 1024, "TND takes 1 to 1024 sequence ends in actual_seq_qlen and actual_seq_kvlen")
    if listed[-1] == 0 < max(listed):
        raise not_modelled("trailing zeros in the sequence ends of npu_fusion_attention")
    lengths = [end - start for start, end in pairwise([0, *listed])]
    require(min(lengths) >= 0 and listed[-1] == tokens, f"the sequence ends {listed} must rise to {tokens} tokens")
    return lengths


def attend_sequence(query: Tensor, key: Tensor, value: Tensor, *, scale: float, causal: bool) -> Tensor:
    """One sequence, as [tokens, heads, size]. Its last query sees every key."""
    q, k, v = (each.transpose(0, 1)[None] for each in (query, key, value))
    mask = query.new_empty(0) if causal else None  # only its presence counts in this mode
    return _attend(q, k, v, scale=scale, mask=mask, mode=_CAUSAL_FROM_BOTTOM_RIGHT)[0].transpose(0, 1)


def _attend(q: Tensor, k: Tensor, v: Tensor, *, scale: float, mask: Tensor | None, mode: int) -> Tensor:
    return torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), _kept(q, k, mask, mode), scale=scale, enable_gqa=True
    )


@torch.no_grad()
def _statistics(q: Tensor, k: Tensor, scale: float, mask: Tensor | None, mode: int) -> tuple[Tensor, Tensor]:
    """Each query's largest score, and its sum of exponentials below that, each repeated to [B, N, S, 8]."""
    scores = _scores(q, k, scale, mask, mode)
    largest = scores.amax(-1, keepdim=True)
    return largest.repeat(1, 1, 1, 8), (scores - largest).exp().sum(-1, keepdim=True).repeat(1, 1, 1, 8)


def _scores(q: Tensor, k: Tensor, scale: float, mask: Tensor | None, mode: int) -> Tensor:
    scores = q.float() @ k.float().repeat_interleave(q.shape[1] // k.shape[1], 1).mT * scale
    keep = _kept(q, k, mask, mode)
    return scores if keep is None else scores.masked_fill(~keep, -torch.inf)


def _kept(q: Tensor, k: Tensor, mask: Tensor | None, mode: int) -> Tensor | None:
    rows, columns = q.shape[2], k.shape[2]
    if mask is None:  # sparse_mode then has no effect
        return None
    if mode in (_GIVEN_MASK, _WHOLE_MASK):
        return ~mask[..., :rows, :columns].bool()
    diagonal = columns - rows if mode == _CAUSAL_FROM_BOTTOM_RIGHT else 0
    return torch.ones(rows, columns, dtype=torch.bool, device=q.device).tril(diagonal)

"""Attention for inference, and the writes to its paged cache.

For TND the wheel's docs allow only heads of 192 and as many key heads as query heads. vllm-ascend runs every published
Qwen3.5 this way, so the operator's general limits apply here.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .attention import attend_sequence, check_causal_mask
from .limits import FLOATS, HALVES, INDICES, fused, listed, not_modelled, require, require_tensor


@fused(
    models="atten_mask actual_seq_lengths actual_seq_lengths_kv block_table num_heads scale input_layout "
    "num_key_value_heads sparse_mode block_size"
)
@torch.no_grad()
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: Sequence[int] | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 2147483647,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """Query lengths are running totals. So are key lengths, except with a block table."""
    if input_layout != "TND":
        raise not_modelled(f"the layout {input_layout} of npu_fused_infer_attention_score")
    require_tensor("query", query, HALVES, 3)
    require_tensor("key", key, (query.dtype,), 3)
    require_tensor("value", value, (query.dtype,), 3)
    (tokens, heads, depth), key_heads = query.shape, num_key_value_heads or num_heads
    require(heads == num_heads <= 256 and heads % key_heads == 0, "up to 256 heads, a multiple of the key heads")
    require(depth <= 512 and depth % 16 == 0, f"D must be a multiple of 16 up to 512, not {depth}")
    require((sparse_mode, atten_mask is None) in ((0, True), (3, False)), "TND takes mode 0, or mode 3 with a mask")
    if atten_mask is not None:
        check_causal_mask(atten_mask, (torch.bool, torch.int8, torch.uint8))
    ends, key_lengths = listed(actual_seq_lengths), listed(actual_seq_lengths_kv)
    require(len(ends) == len(key_lengths) and ends[-1] == tokens <= 65536, "the lengths must end at T, up to 65536")
    if block_table is None:
        keys, values = (each.tensor_split(key_lengths)[:-1] for each in (key, value))
    else:
        keys, values = (_from_pages(each, block_table, block_size, key_lengths, key_heads) for each in (key, value))
    outputs = [
        attend_sequence(query[start:end], k, v, scale=scale, causal=sparse_mode == 3)
        for (start, end), k, v in zip(pairwise([0, *ends]), keys, values, strict=True)
    ]
    return torch.cat(outputs).to(query.dtype), query.new_empty(0, dtype=torch.float32)


def _from_pages(cache: Tensor, table: Tensor, block: int, lengths: list[int], heads: int) -> list[Tensor]:
    require_tensor("block_table", table, (torch.int32,), 2)
    require(block == cache.shape[1] and block in (128, 256, 384, 512), "block_size must be a multiple of 128 up to 512")
    require(max(lengths) <= table.shape[1] * block, "block_table is too short for actual_seq_lengths_kv")
    pages = (cache[table[index, : -(-length // block)].long()] for index, length in enumerate(lengths))
    return [each.flatten(0, 1)[:length].unflatten(1, (heads, -1)) for each, length in zip(pages, lengths, strict=True)]


@fused(models="cache_mode")
@torch.no_grad()
def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    compress_lens: Tensor | None = None,
    compress_seq_offsets: Tensor | None = None,
    seq_lens: Tensor | None = None,
    cache_mode: str = "PA_NZ",
) -> None:
    if cache_mode != "Norm":
        raise not_modelled("a cache in the NZ layout")
    require_tensor("slot_mapping", slot_mapping, INDICES, 1)
    _write(key, key_cache, slot_mapping)
    _write(value, value_cache, slot_mapping)


@fused()
def _npu_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    """ATB's, which vllm-ascend uses before A5."""
    require_tensor("slot_indices", slot_indices, (torch.int32,), 1)
    _write(key, key_cache, slot_indices)
    _write(value, value_cache, slot_indices)


def _write(rows: Tensor, cache: Tensor, slots: Tensor) -> None:
    """A negative slot is padding."""
    require_tensor("key and value", rows, FLOATS, 3)
    require_tensor("the cache", cache, (rows.dtype,), 4)
    require(len(slots) == len(rows), "there must be one slot for each token")
    used = [row for row, slot in enumerate(listed(slots)) if slot >= 0]
    places, block = slots[used].long(), cache.shape[1]
    cache[places // block, places % block] = rows[used]

"""torch_npu's operators for inference, called as vllm-ascend calls them. Each gives its errors against a formula."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch_npu
from torch import Tensor

from ascend_hil.algorithm import operators

_EPSILON, _SCALE = 0.25, 0.2
_HEADS, _KEY_HEADS, _DEPTH, _BLOCK = 4, 2, 256, 128
_EXPERTS = ((2, 0), (3, 2), (0, 3), (1, 3), (3, 0), (0, 2))


def add_rms_norm() -> dict[str, float]:
    x, residual, gamma = random_tensors((9, 128), (9, 128), (128,))
    normed, _, total = torch_npu.npu_add_rms_norm(x, residual, gamma, _EPSILON)
    right = exact(x) + exact(residual)
    return errors_of(output=(normed, operators.rms_norm(right, exact(gamma), _EPSILON)), sum=(total, right))


def attention_prefill() -> dict[str, float]:
    ends = [5, 6, 23]
    query, key, value = random_tensors(*[(ends[-1], heads, _DEPTH) for heads in (_HEADS, _KEY_HEADS, _KEY_HEADS)])
    right = operators.packed_attention(exact(query), exact(key), exact(value), _SCALE, ends)
    return errors_of(output=(_attention(query, key, value, ends, ends), right))


def attention_paged() -> dict[str, float]:
    """One sequence decodes from pages that are out of order, and one goes on with its prompt."""
    query, keys, values = random_tensors((4, _HEADS, _DEPTH), *[(4, _BLOCK, _KEY_HEADS, _DEPTH)] * 2)
    pages, lengths, queries = [[3, 1], [2, 0]], [_BLOCK + 9, 17], exact(query).split([1, 3])
    right = []
    for each, own, length in zip(queries, pages, lengths, strict=True):
        key, value = (exact(cache)[own].flatten(0, 1)[:length] for cache in (keys, values))
        right.append(operators.attention(each, key, value, _SCALE, causal=True))
    output = _attention(query, keys.flatten(2), values.flatten(2), [1, 4], lengths, integers(pages))
    return errors_of(output=(output, torch.cat(right)))


def moe_gating_top_k() -> dict[str, float]:
    [logits] = random_tensors((6, 256), dtype=torch.float32)  # in bf16 two experts would tie
    weights, experts, _ = torch_npu.npu_moe_gating_top_k(logits, 8, k_group=1, group_count=1, norm_type=0)
    chosen = torch.zeros(logits.shape).scatter(1, experts.cpu().long(), weights.cpu())
    return errors_of(weights=(chosen, operators.top_experts(exact(logits), 8)))


def moe_init_routing() -> dict[str, float]:
    """On a rank that holds experts 2 and 3 of four."""
    [tokens] = random_tensors((len(_EXPERTS), 128))
    options = {"expert_num": 4, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True, "quant_mode": -1}
    rows, places, counts, _ = torch_npu.npu_moe_init_routing_v2(
        tokens, integers(_EXPERTS), active_num=2 * len(_EXPERTS), active_expert_range=[2, 4], **options
    )
    ours = [slot for slot in operators.slots_by_expert(torch.tensor(_EXPERTS)) if _EXPERTS[slot[0]][slot[1]] >= 2]
    assert counts.tolist() == [3, 4], f"the experts got {counts.tolist()} tokens"
    found = [places.view(-1, 2)[slot].item() for slot in ours]
    assert found == list(range(len(ours))), f"the choices are said to be in rows {found}"
    return errors_of(rows=(rows[: len(ours)], exact(tokens)[[token for token, _ in ours]]))


def top_k_top_p() -> dict[str, float]:
    [logits] = random_tensors((3, 256), dtype=torch.float32)
    ks, ps = [5, 256, 40], [1.0, 0.5, 0.8]
    kept = torch_npu.npu_top_k_top_p(logits, k=integers(ks), p=torch.tensor(ps, device="npu")).cpu()
    right = torch.stack([operators.top_k_top_p(row, k, p) for row, k, p in zip(exact(logits), ks, ps, strict=True)])
    assert torch.equal(kept == -math.inf, right == -math.inf), "other tokens were kept"
    return errors_of(probabilities=(kept.softmax(-1), right.softmax(-1)))


CASES = (add_rms_norm, attention_prefill, attention_paged, moe_gating_top_k, moe_init_routing, top_k_top_p)


def random_tensors(*shapes: Sequence[int], dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to("npu", dtype) for shape in shapes]


def integers(values: Any, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="npu")


def exact(tensor: Tensor) -> Tensor:
    return tensor.cpu().double()


def errors_of(**pairs: tuple[Tensor, Tensor]) -> dict[str, float]:
    """For each output and its formula, the largest error relative to the formula's largest value."""
    for name, (found, right) in pairs.items():
        assert found.shape == right.shape, f"the {name} has the shape {found.shape}, and not {right.shape}"
    return {
        name: float((exact(found) - right).abs().max() / right.abs().max()) for name, (found, right) in pairs.items()
    }


def _attention(
    query: Tensor, key: Tensor, value: Tensor, ends: list[int], key_lengths: list[int], pages: Tensor | None = None
) -> Tensor:
    return torch_npu.npu_fused_infer_attention_score(
        query,
        key,
        value,
        atten_mask=torch.ones(2048, 2048, dtype=torch.int8).triu(1).to("npu"),
        block_table=pages,
        input_layout="TND",
        block_size=_BLOCK,
        actual_seq_lengths=ends,
        actual_seq_lengths_kv=key_lengths,
        num_key_value_heads=_KEY_HEADS,
        num_heads=_HEADS,
        scale=_SCALE,
        sparse_mode=3,
    )[0]

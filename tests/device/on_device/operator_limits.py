"""The fused operators refuse what their documents refuse, and what they do not model."""

import pytest
import torch
from torch_npu import (
    npu_cross_entropy_loss,
    npu_fused_infer_attention_score,
    npu_fusion_attention,
    npu_fusion_attention_grad,
    npu_grouped_matmul,
    npu_moe_gating_top_k,
    npu_moe_init_routing_v2,
    npu_moe_token_permute,
    npu_moe_token_unpermute,
    npu_rms_norm,
    npu_rotary_mul,
    npu_swiglu,
    npu_top_k_top_p,
)


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="npu")


def rotary(shape, angles, **options):
    return npu_rotary_mul(ones(*shape), ones(*angles), ones(*angles), **options)


def grouped(sizes, inner=2, weight_dtype=torch.float32, **options):
    options = {"split_item": 2, "group_type": 0, "group_list_type": 1} | options
    weight = ones(len(sizes), inner, 2, dtype=weight_dtype)
    return npu_grouped_matmul([ones(4, inner)], [weight], group_list=torch.tensor(sizes, device="npu"), **options)


def attention(heads=2, key_heads=2, depth=2, **options):
    key = ones(3, key_heads, depth)
    options = {"actual_seq_qlen": [1, 3], "actual_seq_kvlen": [1, 3]} | options
    return npu_fusion_attention(ones(3, heads, depth), key, key, heads, "TND", **options)


def inference(heads=1, depth=16, layout="TND"):
    x, lengths = ones(3, heads, depth, dtype=torch.bfloat16), {"actual_seq_lengths": [3], "actual_seq_lengths_kv": [3]}
    return npu_fused_infer_attention_score(x, x, x, num_heads=heads, input_layout=layout, **lengths)


def routing(experts):
    return npu_moe_init_routing_v2(
        ones(1, 2), ones(1, 1, dtype=torch.int32), expert_num=experts, expert_tokens_num_type=1
    )


def unpermute(index):
    return npu_moe_token_unpermute(ones(2, 2), ones(2, dtype=torch.int32) * index)


def cross_entropy(rows, dtype=torch.int64, **options):
    return npu_cross_entropy_loss(ones(rows, 2), ones(rows, dtype=dtype), **options)


# The call, the last value that it takes, and the first that it refuses.
BOUNDARIES = {
    "norm_rank": (lambda rank: npu_rms_norm(ones(*[1] * rank), ones(1)), 2, 1),
    "norm_dtype": (lambda dtype: npu_rms_norm(ones(1, 2, dtype=dtype), ones(2, dtype=dtype)), torch.half, torch.int32),
    "gamma_dtype": (lambda dtype: npu_rms_norm(ones(1, 2), ones(2, dtype=dtype)), torch.float32, torch.bfloat16),
    "gamma_shape": (lambda size: npu_rms_norm(ones(1, 2), ones(size)), 2, 1),
    "swiglu_width": (lambda size: npu_swiglu(ones(size)), 2, 3),
    "rotary_depth": (lambda depth: rotary((1, 1, 1, depth), (1, 1, 1, depth)), 894, 896),
    "rotary_odd_depth": (lambda depth: rotary((1, 1, 1, depth), (1, 1, 1, depth)), 2, 3),
    "rotary_rank": (lambda angles: rotary((1, 1, 3, 2), angles), (1, 1, 3, 2), (3, 2)),
    "rotary_heads": (lambda heads: rotary((1, heads, 3, 2), (1, 1, 3, 2)), 999, 1000),
    "rotary_broadcast": (lambda angles: rotary((2, 3, 4, 2), angles), (2, 1, 4, 2), (1, 3, 4, 2)),
    "loss_rows": (cross_entropy, 200_000, 200_001),
    "loss_no_rows": (cross_entropy, 1, 0),
    "loss_labels": (lambda dtype: cross_entropy(2, dtype), torch.int64, torch.int32),
    "permute_top_k": (lambda k: npu_moe_token_permute(ones(1, 2), ones(1, k, dtype=torch.int32)), 512, 513),
    "unpermute_probs": (lambda k: npu_moe_token_unpermute(ones(2, 2), ones(2, dtype=torch.int32), ones(1, k)), 2, 3),
    "groups_total": (grouped, [1, 3], [1, 4]),
    "groups_single": (grouped, [0, 4], [4]),
    "groups_cumulative": (lambda ends: grouped(ends, group_list_type=0), [1, 4], [5, 4]),
    "groups_count": (lambda count: grouped([4] + [0] * (count - 1)), 1024, 1025),
    "groups_inner_axis": (lambda inner: grouped([1, 3], inner), 65535, 65536),
    "groups_dtype": (lambda dtype: grouped([1, 3], weight_dtype=dtype), torch.float32, torch.bfloat16),
    "attention_depth": (lambda depth: attention(depth=depth), 768, 769),
    "attention_heads": (lambda heads: attention(heads, 1), 256, 257),
    "attention_groups": (attention, 4, 3),
    "attention_ends": (lambda ends: attention(actual_seq_qlen=ends), [2, 3], [2, 4]),
    "attention_mask": (lambda n: attention(atten_mask=ones(n, n).triu(1).bool(), sparse_mode=3), 2048, 3),
    "inference_heads": (inference, 256, 257),
    "inference_depth": (lambda depth: inference(depth=depth), 512, 528),
    "inference_odd_depth": (lambda depth: inference(depth=depth), 16, 24),
    "gating_experts": (lambda experts: npu_moe_gating_top_k(ones(1, experts), 1), 2048, 2049),
    "routing_experts": (routing, 10240, 10241),
    "unpermute_index_before_a5": (unpermute, 0, -1),
    "top_k": (lambda k: npu_top_k_top_p(ones(1, 2000), k=ones(1, dtype=torch.int32) * k), 1024, 1025),
}
NOT_MODELLED = {
    "dropout": lambda: attention(keep_prob=0.9),
    "position_bias": lambda: attention(pse=ones(1)),
    "band": lambda: attention(atten_mask=ones(2048, 2048, dtype=torch.bool), sparse_mode=4),
    "smoothing": lambda: cross_entropy(2, label_smoothing=0.1),
    "positional_option": lambda: npu_moe_token_permute(ones(1, 2), ones(1, 2, dtype=torch.int32), 1),
    "bias": lambda: grouped([1, 3], bias=[ones(2, 2)]),
    "ungrouped": lambda: grouped([1, 3], group_type=-1),
    "inference_layout": lambda: inference(layout="BSH"),
    "graphs": torch.npu.NPUGraph,
}


@pytest.mark.parametrize(("call", "taken", "refused"), BOUNDARIES.values(), ids=BOUNDARIES)
def test_a_limit_falls_where_it_is_documented(call, taken, refused):
    call(taken)
    with pytest.raises(RuntimeError, match=r"^npu_\w+: "):
        call(refused)


@pytest.mark.parametrize("call", NOT_MODELLED.values(), ids=NOT_MODELLED)
def test_what_is_not_modelled_raises(call):
    with pytest.raises(NotImplementedError, match="does not model"):
        call()


def test_rows_outside_the_groups_are_undefined():
    assert grouped([1, 2])[0].isnan().all(1).tolist() == [False, False, False, True]


def test_host_tensors_are_refused():
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        npu_swiglu(torch.ones(2))
    with pytest.raises(RuntimeError, match="same device"):
        npu_rms_norm(ones(1, 2), torch.ones(2))


@pytest.mark.parametrize("layout", ["BNSD", "BSH", "SBH"])
def test_attention_layouts_agree(layout):
    arrange = {
        "BNSD": lambda x: x.transpose(1, 2),
        "BSH": lambda x: x.flatten(2),
        "SBH": lambda x: x.flatten(2).transpose(0, 1),
    }[layout]
    inputs = [torch.randn(2, 5, heads, 8, device="npu") for heads in (4, 2, 2)]
    mask = ones(5, 5, dtype=torch.bool).triu(1)
    expected = npu_fusion_attention(*inputs, 4, "BSND", atten_mask=ones(2048, 2048).triu(1).bool(), sparse_mode=2)[0]
    actual = npu_fusion_attention(*map(arrange, inputs), 4, layout, atten_mask=mask)[0]
    torch.testing.assert_close(actual.cpu(), arrange(expected).cpu())


def test_attention_gradient_is_that_of_autograd():
    inputs = [torch.randn(6, 2, size, device="npu", requires_grad=True) for size in (32, 16, 16)]
    options = {"atten_mask": ones(2048, 2048).triu(1).bool(), "sparse_mode": 3}
    output, largest, total, *_ = npu_fusion_attention(*inputs, 4, "SBH", scale=0.3, **options)
    of_output, saved = torch.randn_like(output), {"softmax_max": largest, "softmax_sum": total, "attention_in": output}
    found = npu_fusion_attention_grad(*inputs, of_output, 4, "SBH", scale_value=0.3, **saved, **options)
    for actual, expected in zip(found[:3], torch.autograd.grad(output, inputs, of_output), strict=True):
        torch.testing.assert_close(actual.cpu(), expected.cpu())


def test_softmax_statistics_join_the_parts_of_a_row():
    query, key, value = (torch.randn(6, 1, size, device="npu") for size in (16, 8, 8))
    parts = [npu_fusion_attention(query, key[part], value[part], 2, "SBH") for part in (slice(2), slice(2, None))]
    weights = [(largest.exp() * total)[0, :, :, :1].transpose(0, 1) for _, largest, total, *_ in parts]
    joined = sum(part[0].view(6, 2, 8) * weight for part, weight in zip(parts, weights, strict=True)) / sum(weights)
    torch.testing.assert_close(joined.cpu(), npu_fusion_attention(query, key, value, 2, "SBH")[0].view(6, 2, 8).cpu())


def test_a_mask_that_would_be_ignored_or_cropped_is_refused():
    x = ones(1, 3, 1, 2)
    with pytest.raises(RuntimeError, match="lower-triangular"):
        npu_fusion_attention(x, x, x, 1, "BSND", atten_mask=ones(2048, 2048).tril().bool(), sparse_mode=3)
    with pytest.raises(RuntimeError, match="Sq x Skv"):
        npu_fusion_attention(x, x, x, 1, "BSND", atten_mask=ones(4, 4).triu(1).bool())


def test_interleaved_rotation_turns_neighbours():
    x = torch.tensor([1.0, 2.0, 3.0, 4.0], device="npu").view(1, 1, 1, 4)
    assert npu_rotary_mul(x, x * 0, ones(1, 1, 1, 4), "interleave").flatten().tolist() == [-2, 1, -4, 3]

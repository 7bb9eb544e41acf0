"""The operators of training, each beside its formula.

The fused ones are called as verl and transformers call them. The fp32 training checks depend on torch's own three.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch_npu
from torch import Tensor
from torch.nn import functional

from ascend_hil.algorithm import operators

EPSILON = 0.25  # large enough that an operator which ignored it would be seen
SCALE = 0.2
HEADS, KEY_HEADS, DEPTH, HIDDEN = 4, 2, 64, 128
SEQUENCE_ENDS = (5, 6, 23)
GROUP_SIZES = (7, 0, 12, 5)  # one expert gets no token
ROWS = sum(GROUP_SIZES)
EXPERTS = ((2, 0), (3, 2), (0, 3), (2, 3), (3, 0), (0, 2))
LABELS = (0, 127, 64, 3, 3, 90)


@dataclass(frozen=True)
class OperatorCase:
    shapes: Sequence[tuple[int, ...]]
    fused: Callable[..., Tensor]
    formula: Callable[..., Tensor]


def _angles(length: int) -> Tensor:
    return torch.outer(torch.arange(length), torch.linspace(0.01, 1, DEPTH // 2)).double()


def _rotary(x: Tensor) -> Tensor:
    angles = _angles(x.shape[2]).repeat(len(x), 1, 1, 2)
    return torch_npu.npu_rotary_mul(x, angles.cos().float().to(x), angles.sin().float().to(x))


def _cross_entropy(logits: Tensor) -> Tensor:
    return torch_npu.npu_cross_entropy_loss(logits, torch.tensor(LABELS, device="npu"), reduction="none")[0]


def _permute(tokens: Tensor) -> tuple[Tensor, Tensor]:
    return torch_npu.npu_moe_token_permute(tokens, torch.tensor(EXPERTS, dtype=torch.int32, device="npu"))


def _unpermute(rows: Tensor, weights: Tensor) -> Tensor:
    return torch_npu.npu_moe_token_unpermute(rows, _permute(rows.detach()[: len(EXPERTS)])[1], probs=weights)


def _grouped(x: Tensor, weight: Tensor, split_item: int, group_type: int) -> Tensor:
    sizes = torch.tensor(GROUP_SIZES, device="npu")
    return torch_npu.npu_grouped_matmul(
        [x], [weight], group_list=sizes, split_item=split_item, group_type=group_type, group_list_type=1
    )[0]


class _GroupedMatmul(torch.autograd.Function):
    """The operator has no derivative. These are the three calls from which verl makes one."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _grouped(x, weight, 2, 0)

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = context.saved_tensors
        return _grouped(gradient, weight.transpose(1, 2), 2, 0), _grouped(x.T, gradient, 3, 2)


def _attention(query: Tensor, key: Tensor, value: Tensor, *, layout: str, causal: bool) -> Tensor:
    mask = torch.ones(2048, 2048, dtype=torch.bool).triu(1).to("npu") if causal else None
    options: dict[str, Any] = {"atten_mask": mask, "scale": SCALE, "sparse_mode": 3 if causal else 0}
    if layout == "TND":
        options |= {"actual_seq_qlen": SEQUENCE_ENDS, "actual_seq_kvlen": SEQUENCE_ENDS}
    return torch_npu.npu_fusion_attention(query, key, value, HEADS, layout, **options)[0]


def _batched_attention(queries: int, keys: int, causal: bool) -> OperatorCase:
    return OperatorCase(
        [(2, queries, HEADS, DEPTH), (2, keys, KEY_HEADS, DEPTH), (2, keys, KEY_HEADS, DEPTH)],
        partial(_attention, layout="BSND", causal=causal),
        partial(operators.batched_attention, scale=SCALE, causal=causal),
    )


_FUSED = {
    "rms_norm": OperatorCase(
        [(2, 9, HIDDEN), (HIDDEN,)],
        lambda x, gamma: torch_npu.npu_rms_norm(x, gamma, epsilon=EPSILON)[0],
        partial(operators.rms_norm, epsilon=EPSILON),
    ),
    "swiglu": OperatorCase([(2, 9, HIDDEN)], lambda x: torch_npu.npu_swiglu(x, dim=-1), operators.swiglu),
    "rotary_mul": OperatorCase([(2, HEADS, 9, DEPTH)], _rotary, lambda x: operators.rotary(x, _angles(9))),
    "cross_entropy_loss": OperatorCase(
        [(len(LABELS), HIDDEN)], _cross_entropy, lambda logits: operators.cross_entropy(logits, torch.tensor(LABELS))
    ),
    "moe_token_permute": OperatorCase(
        [(len(EXPERTS), HIDDEN)], lambda x: _permute(x)[0], lambda x: operators.permute(x, torch.tensor(EXPERTS))
    ),
    "moe_token_unpermute": OperatorCase(
        [(2 * len(EXPERTS), HIDDEN), (len(EXPERTS), 2)],
        _unpermute,
        lambda rows, weights: operators.unpermute(rows, torch.tensor(EXPERTS), weights),
    ),
    "grouped_matmul": OperatorCase(
        [(ROWS, HIDDEN), (len(GROUP_SIZES), HIDDEN, DEPTH)],
        _GroupedMatmul.apply,
        partial(operators.grouped_matmul, sizes=GROUP_SIZES),
    ),
    "attention_full": _batched_attention(17, 17, causal=False),
    "attention_causal": _batched_attention(17, 17, causal=True),
    "attention_causal_more_keys": _batched_attention(5, 17, causal=True),
    "attention_packed": OperatorCase(
        [(SEQUENCE_ENDS[-1], heads, DEPTH) for heads in (HEADS, KEY_HEADS, KEY_HEADS)],
        partial(_attention, layout="TND", causal=True),
        partial(operators.packed_attention, scale=SCALE, ends=SEQUENCE_ENDS),
    ),
}


def all_cases() -> dict[str, Callable[[], dict[str, float]]]:
    fused = {
        f"{name}-{dtype}": partial(_errors, case, getattr(torch, dtype))
        for name, case in _FUSED.items()
        for dtype in ("float32", "bfloat16")
    }
    return fused | {case.__name__: case for case in (depthwise_conv1d, patch_conv3d, gelu_against_each_formula)}


def _errors(case: OperatorCase, dtype: torch.dtype) -> dict[str, float]:
    """The largest error of the output and of each gradient, relative to the largest value of the formula's."""
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).to(dtype) for shape in case.shapes]
    expected = _forward_and_backward(case.formula, [tensor.double() for tensor in inputs])
    actual = _forward_and_backward(case.fused, [tensor.to("npu") for tensor in inputs])
    for name, tensor in actual.items():
        assert (tensor.shape, tensor.dtype) == (expected[name].shape, dtype), f"{name}: {tensor.shape}, {tensor.dtype}"
    return {
        name: float((actual[name].cpu() - right).abs().max() / right.abs().max()) for name, right in expected.items()
    }


def _forward_and_backward(function: Callable[..., Tensor], inputs: list[Tensor]) -> dict[str, Tensor]:
    output = function(*(tensor.requires_grad_() for tensor in inputs))
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16()  # exact in each dtype
    output.backward(upstream.to(output))
    return {"output": output.detach()} | {f"gradient of input {i}": tensor.grad for i, tensor in enumerate(inputs)}


def depthwise_conv1d() -> dict[str, float]:
    """As in Qwen3.5's linear-attention layers."""
    convolve = partial(functional.conv1d, padding=3, groups=HIDDEN)
    return _in_full_fp32(OperatorCase([(2, HIDDEN, 37), (HIDDEN, 1, 4)], convolve, convolve))


def patch_conv3d() -> dict[str, float]:
    """As in Qwen3.5's vision tower."""
    convolve = partial(functional.conv3d, stride=(2, 4, 4))
    return _in_full_fp32(OperatorCase([(6, 3, 2, 4, 4), (32, 3, 2, 4, 4), (32,)], convolve, convolve))


def gelu_against_each_formula() -> dict[str, float]:
    """The largest error of what the device gives for the exact GELU, in its output or gradient."""
    formulas = {"erf": functional.gelu, "tanh": partial(functional.gelu, approximate="tanh")}
    return {
        name: max(_errors(OperatorCase([(64, HIDDEN)], functional.gelu, formula), torch.float32).values())
        for name, formula in formulas.items()
    }


def _in_full_fp32(case: OperatorCase) -> dict[str, float]:
    before, torch.npu.conv.allow_hf32 = torch.npu.conv.allow_hf32, False
    try:
        return _errors(case, torch.float32)
    finally:
        torch.npu.conv.allow_hf32 = before

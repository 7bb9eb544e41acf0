"""The two halves of a LoRA adapter, by token (bgmv) or by sequence (sgmv). A negative index is no adapter."""

import torch
from npu_formulas.limits import HALVES, listed, require, require_tensor
from torch import Tensor

from .library import custom

_RANKS = (8, 16, 32, 64)  # csrc/kernels/bgmv_expand.cpp


@custom("(Tensor! x, Tensor! weight, Tensor! indices, Tensor! y, float scale) -> ()", direct=True)
def bgmv_shrink(x: Tensor, weight: Tensor, indices: Tensor, y: Tensor, scale: float) -> None:
    require_tensor("x", x, HALVES, 2)
    require_tensor("y", y, (torch.float32,), 2)
    require(x.shape[1] > y.shape[1], "hidden in should be greater than hidden out")
    for rows, matrix in _by_adapter(x, weight, indices):
        y[rows] = x[rows].float() @ matrix.T * scale


@custom(
    "(Tensor! x, Tensor! weight, Tensor! indices, Tensor! y, int slice_offset, int slice_size) -> Tensor", direct=True
)
def bgmv_expand(x: Tensor, weight: Tensor, indices: Tensor, y: Tensor, slice_offset: int, slice_size: int) -> Tensor:
    require_tensor("x", x, (torch.float32,), 2)
    require_tensor("y", y, HALVES, 2)
    require(x.shape[1] in _RANKS, f"the rank must be one of {_RANKS}")
    require(x.shape[1] <= slice_size, "hidden in should be smaller than hidden out")
    # The real kernel takes the rank from x alone (csrc/torch_binding.cpp), and would read the wrong weights.
    require(x.shape[1] == weight.shape[-1], f"x has rank {x.shape[1]}, and the adapter {weight.shape[-1]}")
    require(0 <= slice_offset <= y.shape[1] - slice_size, "the slice must lie within y")
    part = y[:, slice_offset : slice_offset + slice_size]
    for rows, matrix in _by_adapter(x, weight, indices):
        part[rows] = (part[rows].float() + x[rows] @ matrix.T).to(y.dtype)
    return y


@custom("(Tensor! x, Tensor! weight, Tensor! lora_indices, Tensor! seq_len, Tensor! y, float scale) -> ()", direct=True)
def sgmv_shrink(x: Tensor, weight: Tensor, lora_indices: Tensor, seq_len: Tensor, y: Tensor, scale: float) -> None:
    bgmv_shrink(x, weight, _for_each_token(lora_indices, seq_len, len(x)), y, scale)


@custom(
    "(Tensor! x, Tensor! weight, Tensor! lora_indices, Tensor! seq_len, Tensor! y, int slice_offset, int slice_size) "
    "-> Tensor",
    direct=True,
)
def sgmv_expand(
    x: Tensor, weight: Tensor, lora_indices: Tensor, seq_len: Tensor, y: Tensor, slice_offset: int, slice_size: int
) -> Tensor:
    return bgmv_expand(x, weight, _for_each_token(lora_indices, seq_len, len(x)), y, slice_offset, slice_size)


def _for_each_token(indices: Tensor, lengths: Tensor, tokens: int) -> Tensor:
    spread = [index for index, length in zip(listed(indices), listed(lengths), strict=True) for _ in range(length)]
    return torch.tensor((spread + [-1] * tokens)[:tokens], device=indices.device)


def _by_adapter(x: Tensor, weight: Tensor, indices: Tensor) -> list[tuple[list[int], Tensor]]:
    require_tensor("weight", weight, HALVES, 3, 4)
    require(len(indices) == len(x), "the first dimension of x, y, indices should be same")
    chosen = listed(indices)
    return [
        ([row for row, each in enumerate(chosen) if each == adapter], weight[adapter].flatten(0, -2).float())
        for adapter in set(chosen)
        if adapter >= 0
    ]

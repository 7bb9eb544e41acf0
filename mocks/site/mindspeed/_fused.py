"""The two fused matmuls through which MindSpeed 0.16 reaches the device. The device refuses float32 in both."""

from typing import Any

import torch
import torch_npu
from npu_formulas.dense import npu_matmul_add_fp32
from torch import Tensor


def wgrad_gemm_accum_fp32(inputs: Tensor, gradient: Tensor, main_grad: Tensor) -> None:
    npu_matmul_add_fp32(gradient, inputs, main_grad)


def wgrad_gemm_accum_fp16(inputs: Tensor, gradient: Tensor, main_grad: Tensor) -> None:
    """For gradients that are summed in 16 bits. MindSpeed has no fused operator for those."""
    main_grad.data.add_(gradient.T @ inputs)


class GroupedMatmul(torch.autograd.Function):
    """Each expert's rows times its own weight. The weights go to the operator as a list."""

    @staticmethod
    def forward(context: Any, x: Tensor, sizes: Tensor, *weights: Tensor) -> Tensor:
        context.save_for_backward(x, sizes, *weights)
        return _grouped(x, [weight.T for weight in weights], sizes, group_type=0)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, sizes, *weights = context.saved_tensors
        of_weights = _grouped(gradient.T, [x], sizes, group_type=2)
        return _grouped(gradient, weights, sizes, group_type=0), None, *of_weights


def _grouped(x: Tensor, weights: list[Tensor], sizes: Tensor, group_type: int) -> Tensor:
    options = {"group_list": sizes, "split_item": 2, "group_type": group_type, "group_list_type": 1}
    return torch_npu.npu_grouped_matmul([x], weights, **options)[0]  # type: ignore[arg-type]

"""What the cases of inference operators share: seeded inputs, and the error of an output."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def drawn(*shapes: Sequence[int], dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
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

"""triton.language.extra.cann.extension: triton-ascend's slices of a block, as vllm-ascend's kernels use them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle


def block_of(data: np.ndarray, dtype: Any) -> Any:
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def extract_slice(ful: Any, offsets: Sequence[Any], sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
    return block_of(ful.handle.data[_window(offsets, sizes, strides)].copy(), ful.dtype)


def insert_slice(ful: Any, sub: Any, offsets: Sequence[Any], sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
    if ful.dtype != sub.dtype:
        raise TypeError(f"insert_slice of {sub.dtype} into {ful.dtype}")
    data = ful.handle.data.copy()
    data[_window(offsets, sizes, strides)] = sub.handle.data
    return block_of(data, ful.dtype)


def get_element(src: Any, indice: Sequence[Any]) -> Any:
    element = src.handle.data[tuple(map(operator.index, indice))]
    return tl.tensor(TensorHandle(np.array([element]), src.dtype), src.dtype)


def _window(offsets: Sequence[Any], sizes: Sequence[Any], strides: Sequence[Any]) -> tuple[slice, ...]:
    axes = (map(operator.index, axis) for axis in zip(offsets, sizes, strides, strict=True))
    return tuple(slice(first, first + (size - 1) * step + 1, step) for first, size, step in axes)

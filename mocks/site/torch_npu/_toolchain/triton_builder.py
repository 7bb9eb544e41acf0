"""Two mends to triton's interpreter, which does integer arithmetic on a bfloat16's bits, and follows any pointer."""

import functools
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from npu_formulas.limits import not_modelled
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

_stored_dtype = interpreter._get_np_dtype


class OutOfBounds(RuntimeWarning):
    """A kernel read memory that belongs to none of its arguments. A float that is read there is NaN."""


def numpy_dtype(dtype: Any) -> np.dtype:
    """A bfloat16 is a rounded float32 everywhere but in memory."""
    return np.dtype(np.uint64) if dtype.scalar.is_ptr() else _held_as(dtype.scalar)


@functools.cache
def _held_as(scalar: Any) -> np.dtype:
    return np.dtype(np.float32) if scalar.is_bf16() else _stored_dtype(scalar)


def _rounded(values: np.ndarray) -> np.ndarray:
    """To the nearest bfloat16, with ties to even."""
    exact = np.array(values, dtype=np.float32)
    bits = exact.view(np.uint32)
    nearest = ((bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000).view(np.float32)
    return np.where(np.isnan(exact), np.float32("nan"), nearest)


def _handle(values: np.ndarray, dtype: Any) -> TensorHandle:
    return TensorHandle(_rounded(values) if dtype.is_bf16() else values.astype(numpy_dtype(dtype), copy=False), dtype)


class Builder(interpreter.InterpreterBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.options = interpreter.InterpreterOptions(sanitize_overflow=False)  # as in triton-ascend
        self.confine("", [])

    def confine(self, kernel: str, storages: Iterable[torch.UntypedStorage]) -> None:
        """The memory that the next kernel may touch."""
        ends = {storage.data_ptr(): storage.data_ptr() + storage.nbytes() for storage in storages}
        self._kernel, self._edges = kernel, np.array(sorted([*ends, *ends.values()]), np.uint64)

    def get_bf16(self, value: float) -> TensorHandle:
        return _handle(np.array([value]), tl.bfloat16)

    def cast_impl(self, src: TensorHandle, dst_type: Any) -> TensorHandle:
        return _handle(src.data, dst_type.scalar)

    def create_fp_to_fp(self, src: TensorHandle, dst_type: Any, rounding_mode: Any) -> TensorHandle:
        if rounding_mode != interpreter._ir.ROUNDING_MODE.RTNE or src.dtype.is_fp8() or dst_type.scalar.is_fp8():
            raise not_modelled("float8 or rounding towards zero in a triton kernel")
        return self.cast_impl(src, dst_type)

    def create_bitcast(self, src: TensorHandle, dst_type: Any) -> TensorHandle:
        if src.dtype.is_bf16() or dst_type.scalar.is_bf16():
            raise not_modelled("a bitcast of bfloat16 in a triton kernel")
        return super().create_bitcast(src, dst_type)

    def create_int_to_ptr(self, val: TensorHandle, dst_ty: Any) -> TensorHandle:
        """A kernel that is handed a table of addresses may go anywhere, as vLLM's copy of linear states does."""
        self._edges = np.array([0], np.uint64)
        return super().create_int_to_ptr(val, dst_ty)

    def create_fabs(self, arg: TensorHandle) -> TensorHandle:
        return self.unary_op(arg, np.abs)

    def binary_op(self, lhs: TensorHandle, rhs: TensorHandle, op: Any) -> TensorHandle:
        result = super().binary_op(lhs, rhs, op)
        if lhs.dtype.is_bf16() and result.data.dtype != bool:
            result.data = _rounded(result.data)
        return result

    def create_masked_load(self, ptrs: TensorHandle, mask: TensorHandle, other: Any, *_: Any) -> TensorHandle:
        dtype, stray = ptrs.get_element_ty(), self._stray(ptrs.data, mask.data)
        stored = np.dtype(np.uint16) if dtype.is_bf16() else numpy_dtype(dtype)
        data = interpreter._interpreter.load(ptrs.data, mask.data & ~stray, np.zeros(ptrs.data.shape, stored), stored)
        if dtype.is_bf16():
            data = (data.astype(np.uint32) << 16).view(np.float32)
        if other is not None:
            data = np.where(mask.data, data, other.data)
        if stray.any():
            warnings.warn(f"{self._kernel} reads outside its arguments", OutOfBounds, stacklevel=1)
            data = np.where(stray, np.nan, data) if dtype.is_floating() else data
        return TensorHandle(data, dtype)

    def create_masked_store(self, ptrs: TensorHandle, value: TensorHandle, mask: TensorHandle, *_: Any) -> None:
        if self._stray(ptrs.data, mask.data).any():
            raise RuntimeError(f"{self._kernel} writes outside its arguments")
        data = value.data
        if ptrs.get_element_ty().is_bf16():
            data = (_rounded(data).view(np.uint32) >> 16).astype(np.uint16)
        interpreter._interpreter.store(ptrs.data, data, mask.data)

    def _stray(self, addresses: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """An address within a storage has an odd number of edges at or below it."""
        stray = np.zeros(addresses.shape, bool)
        stray[mask] = np.searchsorted(self._edges, addresses[mask], side="right") % 2 == 0
        return stray

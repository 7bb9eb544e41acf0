"""Memory from a pluggable allocator, which is how vllm-ascend gives its weights and cache back while it sleeps.

Each storage that is made inside a pool is one allocation. Released memory keeps its address and is filled with 0xFF
(NaN, or -1), which it also holds once it is mapped again. A write while it is released faults on a real device. Here
it is reported at the next mapping.
"""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from npu_formulas.limits import not_modelled
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .utils import synchronize

_LOST = 0xFF
callbacks: dict[str, Callable[..., Any]] = {}  # "malloc" and "free", as the allocator's library was given them
_pooled: set[int] = set()


class NPUPluggableAllocator:
    def __init__(self, path_to_so_file: str, alloc_fn_name: str, free_fn_name: str) -> None:
        if not callbacks:
            raise not_modelled("a pluggable allocator other than vllm-ascend's")
        self._allocator = self


class MemPool:
    def __init__(self, allocator: Any = None) -> None:
        if allocator is None:
            raise not_modelled("a memory pool without a pluggable allocator")


@contextmanager
def use_mem_pool(pool: MemPool, device: Any = None) -> Iterator[None]:
    with _Pooling():
        yield


def release(device: int, size: int, address: int, handle: int) -> None:
    synchronize()
    ctypes.memset(address, _LOST, size)


def map_again(device: int, size: int, address: int, handle: int) -> None:
    synchronize()
    if ctypes.string_at(address, size).count(_LOST) != size:
        raise RuntimeError(f"The {size} bytes at {address:#x} were written while released, or are mapped already")


class _Pooling(TorchDispatchMode):
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # torch.tensor() fills its storage with the mode off, and then passes it through lift_fresh.
        is_new = operator is torch.ops.aten.lift_fresh.default
        given = set() if is_new else {storage.data_ptr() for storage in _storages((args, kwargs))}
        result = operator(*args, **(kwargs or {}))
        for storage in _storages(result):
            address = storage.data_ptr()
            if storage.nbytes() and address not in given and address not in _pooled:
                _pooled.add(address)
                callbacks["malloc"]((storage.device.index, storage.nbytes(), address, 0))
                weakref.finalize(storage, _free, address).atexit = False
        return result


def _storages(values: Any) -> list[torch.UntypedStorage]:
    return [each.untyped_storage() for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.is_npu]


def _free(address: int) -> None:
    _pooled.discard(address)
    callbacks["free"](address)

"""Memory accounting. There is no cache, so what is reserved is what is allocated."""

from typing import Any

import torch

from .. import _runtime
from ._pool import MemPool as MemPool
from ._pool import NPUPluggableAllocator as NPUPluggableAllocator
from ._pool import use_mem_pool as use_mem_pool
from .utils import _valid_index, is_initialized

# vllm-ascend points these two names of torch.accelerator at the functions below.
_stats, _reset_peak = torch.accelerator.memory_stats, torch.accelerator.reset_peak_memory_stats


def memory_stats(device: Any = None) -> dict[str, int]:
    return _stats(_valid_index(device)) if is_initialized() else {}


def memory_allocated(device: Any = None) -> int:
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: Any = None) -> int:
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: Any = None) -> int:
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: Any = None) -> int:
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: Any = None) -> None:
    _reset_peak(_valid_index(device))


def reset_max_memory_allocated(device: Any = None) -> None:
    reset_peak_memory_stats(device)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    index = _valid_index(device)
    memory = _runtime.memory(index)
    return memory.total - memory.taken_by_others - memory_allocated(index), memory.total


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    _runtime.limit_memory(_valid_index(device), fraction)


def empty_cache() -> None:
    """Freed memory has gone back already."""


def _set_allocator_settings(settings: str) -> None:
    """These tune the cache, and there is none."""

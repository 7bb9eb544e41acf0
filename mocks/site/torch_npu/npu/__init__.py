"""torch.npu. A name that is not here is not modelled."""

from dataclasses import dataclass
from typing import Any

import torch
from npu_formulas import limits as _limits

from .. import _runtime
from . import memory as memory
from . import random as random
from .memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_max_memory_allocated,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from .mstx import mstx as mstx
from .random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from .streams import Event, Stream, current_stream, default_stream, is_current_stream_capturing, set_stream, stream
from .utils import (
    current_device,
    device,
    device_count,
    get_amp_supported_dtype,
    get_device_capability,
    get_device_name,
    get_device_properties,
    get_soc_version,
    init,
    ipc_collect,
    is_available,
    is_bf16_supported,
    is_initialized,
    set_device,
    synchronize,
)

__all__ = [
    "Event", "Stream", "current_device", "current_stream", "default_stream", "device", "device_count", "empty_cache",
    "get_amp_supported_dtype", "get_device_capability", "get_device_name", "get_device_properties", "get_rng_state",
    "get_rng_state_all", "get_soc_version", "init", "initial_seed", "ipc_collect", "is_available", "is_bf16_supported",
    "is_current_stream_capturing", "is_initialized", "manual_seed", "manual_seed_all", "max_memory_allocated",
    "max_memory_reserved", "mem_get_info", "memory_allocated", "memory_reserved", "memory_stats",
    "reset_max_memory_allocated", "reset_peak_memory_stats", "seed", "seed_all", "set_device",
    "set_per_process_memory_fraction", "set_rng_state", "set_rng_state_all", "set_stream", "stream", "synchronize",
]  # fmt: skip


@dataclass(slots=True)
class _Precision:
    allow_hf32: bool  # kept and ignored: the CPU always computes in full float32


matmul = _Precision(allow_hf32=False)
conv = _Precision(allow_hf32=True)


@dataclass(slots=True)
class _Config:
    allow_internal_format: bool = False  # kept and ignored: nothing here is converted to a private format


config = _Config()
NPUGraph = ExternalEvent = graph = _limits.unusable("graphs")


def graph_pool_handle() -> None:
    raise _limits.not_modelled("graphs")


def set_compile_mode(jit_compile: bool = False) -> None:
    if jit_compile:
        raise _limits.not_modelled("compiling operators on first use")


# torch calls these by name.
_lazy_init = init
_lazy_call = _runtime.when_started


def _is_in_bad_fork() -> bool:
    return _runtime.in_bad_fork


default_generators: tuple[Any, ...] = ()


def _list_generators() -> None:
    global default_generators
    default_generators = tuple(torch.ops.sim_npu.default_generator(index) for index in range(device_count()))


_lazy_call(_list_generators)

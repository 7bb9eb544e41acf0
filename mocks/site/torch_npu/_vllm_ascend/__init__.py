"""Takes the place of vllm_ascend.vllm_ascend_C: the sleep allocator's three calls, and torch.ops._C_ascend.

The schemas are those of csrc/torch_binding.cpp in vllm-ascend v0.23.0. The limits are from each operator's op_host
folder in the same csrc/.
"""

from collections.abc import Callable
from typing import Any

from ..npu import _pool
from . import delta_rule as delta_rule
from . import layers as layers
from . import lora as lora

python_unmap_and_release = _pool.release
python_create_and_map = _pool.map_again


def init_module(on_malloc: Callable[..., Any], on_free: Callable[..., Any]) -> None:
    _pool.callbacks.update(malloc=on_malloc, free=on_free)

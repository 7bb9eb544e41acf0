"""Kernels that are too slow to interpret, as torch code. A test compares each with its kernel.

A shortcut is chosen by the digest of the kernel's source, so a kernel that has changed in any way is interpreted.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor


def _sort_chunks_by_map(
    input_ptr: Tensor,
    output_ptr: Tensor,
    row_id_map_ptr: Tensor,
    probs_ptr: Tensor,
    permuted_probs_ptr: Tensor,
    PERMUTE_PROBS: bool,
    FORWARD: bool,
    **_: Any,
) -> None:
    """MindSpeed moves one row at a time, which takes half of a MoE step."""
    rows = row_id_map_ptr.long()
    for source, target in [(input_ptr, output_ptr), (probs_ptr, permuted_probs_ptr)][: 1 + PERMUTE_PROBS]:
        if FORWARD:
            target[rows] = source.detach()
        else:
            target.copy_(source.detach()[rows])


_BY_DIGEST = {"1fc57bb539adc6c7": _sort_chunks_by_map}


@functools.cache
def shortcut_for(kernel: Callable[..., Any]) -> Callable[..., None] | None:
    return _BY_DIGEST.get(hashlib.sha256(inspect.getsource(kernel).encode()).hexdigest()[:16])

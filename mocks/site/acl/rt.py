"""The runtime's calls."""

import ctypes


def memcpy(dst: int, dest_max: int, src: int, count: int, kind: int) -> int:
    """Synchronous. Device memory is host memory, so `kind` makes no difference."""
    import torch

    torch.npu.synchronize()
    if count > dest_max:
        return 107000  # ACL_ERROR_RT_PARAM_INVALID
    ctypes.memmove(dst, src, count)
    return 0

"""Where the real package has the function that opens an IPC handle."""

from .._ipc import rebuild_npu_tensor as rebuild_npu_tensor

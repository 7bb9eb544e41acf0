"""The simulated torch_npu's own devices, masks and runtime, without its operators and its compiled library."""

__ascend_hil_simulated__ = True
__version__ = "0+simulated"

from unittest import mock

import torch

with mock.patch("ctypes.PyDLL"), mock.patch(f"{__name__}._build.library"):
    from . import _C as _C
    from . import _runtime, npu

_runtime.install()
torch.npu = npu

"""torch's own operators whose precision the fp32 training checks depend on."""

from functools import partial

import torch
from torch.nn import functional

from suites.runtime.operator_cases import OperatorCase, errors

_CHANNELS = 128


def depthwise_conv1d() -> dict[str, float]:
    """As in Qwen3.5's linear-attention layers."""
    convolve = partial(functional.conv1d, padding=3, groups=_CHANNELS)
    return _in_full_fp32(OperatorCase([(2, _CHANNELS, 37), (_CHANNELS, 1, 4)], convolve, convolve))


def patch_conv3d() -> dict[str, float]:
    """As in its vision tower."""
    convolve = partial(functional.conv3d, stride=(2, 4, 4))
    return _in_full_fp32(OperatorCase([(6, 3, 2, 4, 4), (32, 3, 2, 4, 4), (32,)], convolve, convolve))


def gelu_against_each_formula() -> dict[str, float]:
    """The largest error of what the device gives for the exact GELU, in its output or gradient."""
    formulas = {"erf": functional.gelu, "tanh": partial(functional.gelu, approximate="tanh")}
    return {
        name: max(errors(OperatorCase([(64, _CHANNELS)], functional.gelu, formula), torch.float32).values())
        for name, formula in formulas.items()
    }


def _in_full_fp32(case: OperatorCase) -> dict[str, float]:
    before, torch.npu.conv.allow_hf32 = torch.npu.conv.allow_hf32, False
    try:
        return errors(case, torch.float32)
    finally:
        torch.npu.conv.allow_hf32 = before

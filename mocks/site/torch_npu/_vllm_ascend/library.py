"""Registers a function as one of torch.ops._C_ascend."""

from collections.abc import Callable

import torch
from npu_formulas.limits import Operator, fused

from .. import _runtime

_library = torch.library.Library("_C_ascend", "FRAGMENT")


def custom(schema: str, *, models: str = "", direct: bool = False) -> Callable[[Operator], Operator]:
    """The build for A5 leaves out the `direct` kernels: see VLLM_ENABLE_ATB_AND_DIRECT_KERNELS in CMakeLists.txt."""

    def register(formula: Operator) -> Operator:
        operator = fused(models=models)(formula)
        if direct and _runtime.node().generation == "a5":
            return operator
        _library.define(formula.__name__ + schema)
        _library.impl(formula.__name__, operator, "PrivateUse1")
        return operator

    return register

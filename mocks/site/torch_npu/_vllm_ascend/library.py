"""Registers a function as one of torch.ops._C_ascend."""

from collections.abc import Callable

import torch
from npu_formulas.limits import Operator, fused

_library = torch.library.Library("_C_ascend", "FRAGMENT")


def custom(schema: str, *, models: str = "") -> Callable[[Operator], Operator]:
    def register(formula: Operator) -> Operator:
        operator = fused(models=models)(formula)
        _library.define(formula.__name__ + schema)
        _library.impl(formula.__name__, operator, "PrivateUse1")
        return operator

    return register

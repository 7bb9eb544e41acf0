"""Registers the formulas from which csrc/operators.cpp fills the wheel's outputs. The fake's aclInit imports this."""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

import torch
from npu_formulas import attention, dense, experts, gating, limits, paged_attention, routing, sampling

from . import derived

_SHARED = (attention, dense, experts, gating, paged_attention, routing, sampling)
# Arguments that choose among equal kernels, or that repeat what the other arguments say.
_REDUNDANT = {
    "gen_mask_parallel", "sync", "softmax_in", "seed", "offset", "numels", "mask", "grad_zloss",
    "lse_for_zloss", "tokens_size_0", "tokens_dtype", "permuted_tokens_size_0", "permuted_tokens_dtype",
    "restore_shape",
}  # fmt: skip

_library = torch.library.Library("fake_cann", "DEF")


def _register(name: str, formula: Callable[..., Any]) -> None:
    """Under the schema of the wheel's operator, if this release has it."""
    operator = getattr(torch.ops.npu, name, None) or getattr(torch.ops.aten, name, None)
    if operator is None:
        return
    schema, parameters = operator.default._schema, list(inspect.signature(formula).parameters)
    # The wheel declares as `self` what its schemas then call `input`.
    names = ["self" if each.name == "input" and "self" in parameters else each.name for each in schema.arguments]
    defaults = {argument.name: argument.default_value for argument in schema.arguments}

    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        given.pop("inner_precise", None)  # the wheel sets it, and the formulas take only its default
        for key in given.keys() - {*parameters, *_REDUNDANT}:
            if isinstance(given[key], torch.Tensor) or (given[key] != defaults[key] and given[key] != []):
                raise limits.not_modelled(f"the argument `{key}` of {name}")
        token = limits.takes_host_tensors.set(True)
        try:
            return formula(**{key: value for key, value in given.items() if key in parameters})
        finally:
            limits.takes_host_tensors.reset(token)

    _library.define(str(schema).partition("::")[2])
    _library.impl(name, kernel, "CPU")


def _install() -> None:
    shared = {name: value for module in _SHARED for name, value in vars(module).items() if "npu_" in name}
    for name, formula in (shared | derived.FORMULAS).items():
        _register(name, formula)
    ctypes.PyDLL("libopapi.so").fake_cann_host_operators()


_install()

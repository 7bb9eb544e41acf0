"""Without these rules, torch.autocast("npu") would be accepted and cast nothing."""

from collections.abc import Callable
from typing import Any

import torch

_LOWER_PRECISION = """
    addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d convolution einsum linear matmul mm mv prelu
    scaled_dot_product_attention
"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cosh cosine_similarity cumprod cumsum erfinv exp expm1 group_norm
    huber_loss kl_div l1_loss layer_norm log log10 log1p log2 log_softmax.int logsumexp mse_loss nll_loss pow.Scalar
    pow.Tensor_Scalar pow.Tensor_Tensor prod prod.dim_int reciprocal rsqrt sinh smooth_l1_loss softmax.int softplus
    sum sum.dim_IntList tan
"""
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
_library = torch.library.Library("aten", "IMPL")


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(element, dtype) for element in value]
    eligible = isinstance(value, torch.Tensor) and value.is_npu and value.is_floating_point()
    return value.to(dtype) if eligible and value.dtype != torch.float64 else value


def _rule(name: str, choose_dtype: Callable[[], torch.dtype]) -> Callable[..., Any]:
    packet, _, overload = name.partition(".")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        op, dtype = getattr(getattr(torch.ops.aten, packet), overload or "default"), choose_dtype()
        with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            return op(*_cast(args, dtype), **{key: _cast(value, dtype) for key, value in kwargs.items()})

    return kernel


def install() -> None:
    for name in _LOWER_PRECISION.split():
        _library.impl(name, _rule(name, lambda: torch.get_autocast_dtype("npu")), "AutocastPrivateUse1")
    for name in _FLOAT32.split():
        _library.impl(name, _rule(name, lambda: torch.float32), "AutocastPrivateUse1")

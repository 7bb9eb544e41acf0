"""Without these rules, torch.autocast("npu") would be accepted and cast nothing.

They are those of Ascend/pytorch's torch_npu/csrc/aten/AutoCastOps.cpp, less the recurrent cells and rare losses.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

_LOWER_PRECISION = """
    addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input
    conv_transpose3d.input convolution einsum linalg_multi_dot linear matmul mm mv prelu scaled_dot_product_attention
"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_similarity cumprod cumsum dist erfinv exp expm1
    group_norm huber_loss kl_div l1_loss layer_norm linalg_vector_norm log log10 log1p log2 log_softmax.int logsumexp
    mse_loss native_layer_norm nll_loss nll_loss2d pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor prod prod.dim_int
    reciprocal renorm rsqrt sinh smooth_l1_loss softmax.int softplus sum sum.dim_IntList tan
"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot"
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
_library = torch.library.Library("aten", "IMPL")


def _eligible(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_npu and value.is_floating_point() and value.itemsize < 8


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(element, dtype) for element in value]
    return value.to(dtype) if _eligible(value) else value


def _lower_precision(args: tuple[Any, ...]) -> torch.dtype:
    return torch.get_autocast_dtype("npu")


def _widest(args: tuple[Any, ...]) -> torch.dtype:
    has_float32 = any(_eligible(value) and value.dtype == torch.float32 for value in args)
    return torch.float32 if has_float32 else _lower_precision(args)


def _run(name: str, policy: Callable[[tuple[Any, ...]], torch.dtype], /, *args: Any, **kwargs: Any) -> Any:
    packet, _, overload = name.partition(".")
    op, dtype = getattr(getattr(torch.ops.aten, packet), overload or "default"), policy(args)
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        return op(*_cast(args, dtype), **{key: _cast(value, dtype) for key, value in kwargs.items()})


def install() -> None:
    for names, policy in (
        (_LOWER_PRECISION, _lower_precision),
        (_FLOAT32, lambda _: torch.float32),
        (_WIDEST, _widest),
    ):
        for name in names.split():
            _library.impl(name, partial(_run, name, policy), "AutocastPrivateUse1")

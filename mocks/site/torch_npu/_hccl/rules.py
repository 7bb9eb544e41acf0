"""What HCCL refuses, where gloo would accept it.

Sources: Ascend/pytorch, torch_npu/csrc/distributed/ProcessGroupHCCL.cpp and HCCLUtils.cpp;
hicann/hccl, docs/zh/api_ref/comm_op_interface.
"""

from dataclasses import dataclass

import torch
from npu_formulas.limits import not_modelled

from .. import _runtime

_FLOAT8 = {torch.float8_e4m3fn, torch.float8_e5m2}
_REDUCIBLE = {torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32}
_WIDENED = {torch.bool, torch.uint8}
_CARRIED = _REDUCIBLE | _WIDENED | _FLOAT8 | {torch.uint16, torch.uint32, torch.uint64, torch.float64}
_SPELLING = {torch.float64: "at::kDouble", torch.bool: "at::kByte/at::kBool", torch.uint8: "at::kByte/at::kBool"}


@dataclass(frozen=True)
class Collective:
    name: str  # as in HCCL's errors
    tensors: int = 1  # how many leading arguments hold tensors; the first is the output
    contiguous: tuple[int, ...] = (0,)  # which of them must be contiguous
    dense: tuple[int, ...] = ()  # which must have no gaps, in any order of their axes
    reduces: bool = False
    widens: bool = False  # whether bool and uint8 are reduced, as int32


COLLECTIVES = {
    "allreduce_": Collective("allreduce", reduces=True, widens=True),
    "allreduce_coalesced_": Collective("allreduce_coalesced", contiguous=(), reduces=True, widens=True),
    "reduce_": Collective("reduce", reduces=True, widens=True),
    "reduce_scatter_": Collective("reduce_scatter", 2, (0, 1), dense=(1,), reduces=True),
    "_reduce_scatter_base_": Collective("_reduce_scatter_base", 2, (1,), reduces=True),
    "reduce_scatter_tensor_coalesced_": Collective("reduce_scatter_tensor_coalesced", 2, (), reduces=True),
    "broadcast_": Collective("broadcast"),
    "allgather_": Collective("allgather", 2, (1,), dense=(0,)),
    "_allgather_base_": Collective("_allgather_base", 2, (0, 1)),
    "allgather_into_tensor_coalesced_": Collective("allgather_into_tensor_coalesced", 2, ()),
    "gather_": Collective("gather", 2, (1,)),  # torch_npu's dist.gather makes it of an allgather
    "scatter_": Collective("scatter", 2),
    "alltoall_": Collective("alltoall", 2, (0, 1)),
    "alltoall_base_": Collective("alltoall_base", 2, (0, 1)),
    "send": Collective("send"),
    "recv_": Collective("recv"),
    "barrier": Collective("barrier"),
}


def collective(operator: str) -> Collective:
    if operator not in COLLECTIVES:
        raise RuntimeError(f"ProcessGroupHCCL does not support {operator.strip('_')}")
    return COLLECTIVES[operator]


def check_tensor(call: Collective, position: int, tensor: torch.Tensor) -> None:
    if not tensor.is_npu:
        raise RuntimeError(f"HCCL {call.name}: Tensors must be NPU and dense, but one is on {tensor.device}")
    if position in call.dense and not torch.ops.aten.is_non_overlapping_and_dense(tensor):
        raise RuntimeError(f"HCCL {call.name}: Tensors must be non-overlapping and dense")
    if position in call.contiguous and not _is_contiguous(tensor):
        raise RuntimeError(f"HCCL {call.name}: Tensors must be contiguous")
    if tensor.dtype not in _CARRIED:
        raise RuntimeError(f"Unsupported data type for HCCL process group: {tensor.dtype}")
    lacking = tensor.dtype in _FLOAT8 and not _runtime.node().has_float8
    if lacking or (call.reduces and tensor.dtype not in (_REDUCIBLE | _WIDENED if call.widens else _REDUCIBLE)):
        raise RuntimeError(f"HCCL {call.name}: Unsupported data type {_SPELLING.get(tensor.dtype, tensor.dtype)}")


def check_reduction(call: Collective, reduction: str, dtype: torch.dtype) -> None:
    if reduction in ("BAND", "BOR", "BXOR"):
        raise RuntimeError(f"Cannot use ReduceOp.{reduction} with HCCL")
    if reduction == "PREMUL_SUM":
        raise not_modelled("ReduceOp.PREMUL_SUM")
    if reduction == "PRODUCT" and dtype in (torch.int16, torch.bfloat16):
        raise RuntimeError(f"HCCL {call.name}: this chip has no ReduceOp.PRODUCT of {dtype}")
    if reduction == "AVG" and not dtype.is_floating_point and not _runtime.node().traits.integer_average:
        raise RuntimeError(f"HCCL {call.name}: ReduceOp.AVG divides in place, and a float can't be cast to {dtype}")


def _is_contiguous(tensor: torch.Tensor) -> bool:
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    return any(tensor.is_contiguous(memory_format=each) for each in formats)

"""Two processes on one device, sharing a tensor as verl's weight transfer does."""

import torch
from torch.multiprocessing import reductions

from ascend_hil.checks import Rank

_DEVICE_ARGUMENT = 6  # verl overwrites this place of a handle with the receiver's device index


def own(rank: Rank, first: list[int], second: list[int]) -> list[int]:
    """Returns what the other process wrote."""
    tensor = torch.zeros(len(first), dtype=torch.int32, device="npu")
    _write(tensor, first)
    rank.post("handle", reductions.reduce_tensor(tensor))
    rank.wait("opened")
    _write(tensor, second)
    rank.post("owner-wrote")
    rank.wait("guest-wrote")
    return _read(tensor)


def open_and_negate(rank: Rank, *_: list[int]) -> list[list[int]]:
    """Returns what it saw on opening, and after the owner's next write."""
    rebuild, arguments = rank.wait("handle")
    tensor = rebuild(*arguments[:_DEVICE_ARGUMENT], rank.device_index, *arguments[_DEVICE_ARGUMENT + 1 :])
    seen = [_read(tensor)]
    rank.post("opened")
    rank.wait("owner-wrote")
    seen.append(_read(tensor))
    tensor.neg_()
    torch.npu.synchronize()
    del tensor
    rank.post("guest-wrote")
    return seen


def _write(tensor: torch.Tensor, values: list[int]) -> None:
    tensor.copy_(torch.tensor(values, dtype=tensor.dtype))
    torch.npu.synchronize()


def _read(tensor: torch.Tensor) -> list[int]:
    return list(tensor.cpu().tolist())

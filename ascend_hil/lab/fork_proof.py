"""The rank program that shows whether a forked rank can use this node. Only ranks import it."""

import os

import torch
import torch.distributed as dist

from ascend_hil.ranks.program import Rank


def compute(rank: Rank) -> None:
    """A kernel, a collective, and a runtime that has read the mask after the fork."""
    total = torch.ones(2, 2, device="npu") @ torch.full((2, 2), rank.index + 1.0, device="npu")
    if rank.count > 1:
        dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=rank.count)
        dist.all_reduce(total)
    if total.tolist() != [[rank.count * (rank.count + 1)] * 2] * 2:
        raise ArithmeticError(f"a sum of products gives {total.tolist()}")
    try:
        torch.npu.set_device(rank.count)  # the server's mask keeps this within the run's devices
    except RuntimeError:
        return
    raise RuntimeError("a forked rank sees devices beyond its mask")

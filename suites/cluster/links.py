"""Collectives between two nodes."""

import os

import torch
import torch.distributed as dist

from ascend_hil.checks import Rank


def exchange(rank: Rank, size: int) -> dict[str, bool]:
    """Whether each collective brought what the other rank's formula gives."""
    dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=rank.count)
    values = [torch.arange(size, dtype=torch.int32) * (index + 2) for index in range(rank.count)]
    total = values[rank.index].npu()
    dist.all_reduce(total)
    arrived = {"all_reduce": torch.equal(total.cpu(), values[0] + values[1])}
    for source in range(rank.count):
        copy = values[rank.index].npu()
        dist.broadcast(copy, source)
        arrived[f"broadcast from rank {source}"] = torch.equal(copy.cpu(), values[source])
    return arrived

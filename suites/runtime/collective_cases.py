"""Each collective on two ranks. Every case starts from this rank's row of numbers."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def run(row: list[int], collective: str, dtype: str, reduction: str) -> list[Any]:
    """Tensors are made and read on the host, so that only HCCL has to know the dtype."""
    mine = torch.tensor(row).to(getattr(torch, dtype)).to("npu")
    case: Callable[..., Tensor] = globals()[collective]
    result = case(mine, getattr(dist.ReduceOp, reduction)) if reduction else case(mine)
    torch.npu.synchronize()
    assert result.dtype == mine.dtype, f"the result is {result.dtype}"
    return result.cpu().tolist()


def _blanks(like: Tensor, size: int, count: int = 2) -> list[Tensor]:
    return [torch.zeros(size, dtype=like.dtype).to("npu") for _ in range(count)]


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.cpu() for part in parts])


def all_reduce(mine: Tensor, reduction: dist.ReduceOp) -> Tensor:
    dist.all_reduce(mine, reduction)
    return mine


def all_reduce_async(mine: Tensor, reduction: dist.ReduceOp) -> Tensor:
    dist.all_reduce(mine, reduction, async_op=True).wait()
    return mine.clone()


def all_reduce_strided(mine: Tensor, reduction: dist.ReduceOp) -> Tensor:
    return all_reduce(mine[::2], reduction)


def all_reduce_on_host(mine: Tensor, reduction: dist.ReduceOp) -> Tensor:
    return all_reduce(mine.cpu(), reduction)


def reduce(mine: Tensor, reduction: dist.ReduceOp) -> Tensor:
    dist.reduce(mine, 1, reduction)
    return broadcast(mine)  # only the root's result is defined


def reduce_scatter(mine: Tensor, reduction: dist.ReduceOp) -> Tensor:
    (share,) = _blanks(mine, 2, count=1)
    dist.reduce_scatter(share, list(mine.chunk(2)), reduction)
    return share


def reduce_scatter_tensor(mine: Tensor, reduction: dist.ReduceOp) -> Tensor:
    (share,) = _blanks(mine, 2, count=1)
    dist.reduce_scatter_tensor(share, mine, reduction)
    return share


def broadcast(mine: Tensor) -> Tensor:
    dist.broadcast(mine, 1)
    return mine


def all_gather(mine: Tensor) -> Tensor:
    parts = _blanks(mine, 4)
    dist.all_gather(parts, mine)
    return _joined(parts)


def all_gather_into_tensor(mine: Tensor) -> Tensor:
    (whole,) = _blanks(mine, 8, count=1)
    dist.all_gather_into_tensor(whole.view(2, 4), mine)
    return whole


def gather(mine: Tensor) -> Tensor:
    parts = _blanks(mine, 4)
    dist.gather(mine, parts if dist.get_rank() == 1 else None, 1)
    return _joined(parts)


def scatter(mine: Tensor) -> Tensor:
    (share,) = _blanks(mine, 2, count=1)
    dist.scatter(share, list(mine.chunk(2)) if dist.get_rank() == 1 else None, 1)
    return share


def scatter_transposed(mine: Tensor) -> Tensor:
    (share,), parts = _blanks(mine, 4, count=1), [row.view(2, 2).T for row in (mine, mine.flip(0))]
    dist.scatter(share.view(2, 2), parts if dist.get_rank() == 1 else None, 1)
    return share


def all_to_all(mine: Tensor) -> Tensor:
    parts = _blanks(mine, 2)
    dist.all_to_all(parts, list(mine.chunk(2)))
    return _joined(parts)


def all_to_all_uneven(mine: Tensor) -> Tensor:
    share = (1, 3)[dist.get_rank()]
    (received,) = _blanks(mine, 2 * share, count=1)
    dist.all_to_all_single(received, mine, [share, share], [1, 3])
    return received


def exchange(mine: Tensor) -> Tensor:
    (theirs,), peer = _blanks(mine, 4, count=1), 1 - dist.get_rank()
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, mine, peer), dist.P2POp(dist.irecv, theirs, peer)]):
        work.wait()
    return theirs


def send(mine: Tensor) -> Tensor:
    if dist.get_rank() == 1:
        dist.send(mine, 0)
    else:
        dist.recv(mine, 1)
    return mine


def all_gather_object(mine: Tensor) -> Tensor:
    rows: list[Any] = [None, None]
    dist.all_gather_object(rows, mine.tolist())
    dist.barrier()
    return torch.tensor(rows, dtype=mine.dtype).flatten()

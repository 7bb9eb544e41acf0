"""The runtime suite's rank programs. They need only torch, so one light server forks them all."""

import os
import pickle
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401  (it replaces reduce_tensor)
from torch.multiprocessing import reductions

from ascend_hil.checks import Rank
from ascend_hil.lab.batches import BatchResult, CallResult, attempt, attempt_from, cases_in
from suites.runtime import collective_cases, inference_cases, operator_cases, tensor_cases
from suites.runtime.fresh import in_fresh_process


def on_one_device(rank: Rank, start: int) -> BatchResult:
    inference = {case.__name__: case for case in inference_cases.CASES}
    return attempt_from(rank, start, operator_cases.all_cases() | inference | cases_in(tensor_cases))


def start_up(rank: Rank, masks: Sequence[str | None]) -> dict[str, Any]:
    return in_fresh_process(rank.folder, "suites.runtime.startup_cases", "walk_through", masks)


def fork_after_importing_verl(rank: Rank) -> CallResult:
    return in_fresh_process(rank.folder, "suites.runtime.verl_workers", "fork_after_import")


def collectives(rank: Rank, start: int, rows: Sequence[list[int]], cases: Sequence[tuple[str, ...]]) -> BatchResult:
    dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=rank.count)
    return attempt_from(rank, start, {case: partial(collective_cases.run, rows[rank.index], *case) for case in cases})


def export_view(rank: Rank) -> CallResult:
    """Share a strided, offset view, and return the whole tensor once the other rank has written to it."""
    whole = torch.arange(12.0).view(3, 4).to("npu", torch.bfloat16)
    torch.npu.synchronize()
    exported = attempt(lambda: pickle.dumps(reductions.reduce_tensor(whole[1:, ::2])))
    rank.post("handle", exported.returned)
    rank.wait("written")
    return exported if exported.error else CallResult(whole.tolist())


def open_view(rank: Rank) -> CallResult:
    handle = rank.wait("handle")
    opened = attempt(_read_and_negate, handle) if handle else CallResult(error="no handle was exported")
    rank.post("written")
    return opened


def _read_and_negate(handle: bytes) -> list[list[float]]:
    rebuild, fields = pickle.loads(handle)
    view = rebuild(*fields[:6], torch.npu.current_device(), *fields[7:])  # as verl does
    view.as_strided([1], [1]).cpu()  # unlike a kernel, a plain copy has its address checked
    seen = view.tolist()
    view.neg_()
    torch.npu.synchronize()
    return seen

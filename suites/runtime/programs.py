"""The runtime suite's rank programs. They need only torch, so one light server forks them all."""

import os
import pickle
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401  (it replaces reduce_tensor)
from torch.multiprocessing import reductions

from ascend_hil.ranks.program import Rank

from . import collective_cases, inference_cases, kernel_cases, operator_cases, tensor_cases
from .fresh import in_fresh_process
from .outcomes import Outcome, attempt, attempt_each


def on_one_device(rank: Rank) -> dict[str, Outcome]:
    operators = operator_cases.attempt_all() | attempt_each(inference_cases)
    return operators | attempt_each(kernel_cases) | attempt_each(tensor_cases)


def start_up(rank: Rank, masks: Sequence[str | None]) -> dict[str, Any]:
    return in_fresh_process(rank.folder, "suites.runtime.startup_cases", "walk_through", masks)


def fork_after_importing_verl(rank: Rank) -> Outcome:
    return in_fresh_process(rank.folder, "suites.runtime.verl_workers", "fork_after_import")


def collectives(rank: Rank, cases: Sequence[tuple[str, str, str]]) -> dict[tuple[str, str, str], Outcome]:
    dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=rank.count)
    return {case: attempt(collective_cases.run, *case) for case in cases}


def export_view(rank: Rank) -> Outcome:
    """Share a strided, offset view, and return the whole tensor once the other rank has written to it."""
    whole = torch.arange(12.0).view(3, 4).to("npu", torch.bfloat16)
    torch.npu.synchronize()
    exported = attempt(lambda: pickle.dumps(reductions.reduce_tensor(whole[1:, ::2])))
    rank.post("handle", exported.returned)
    rank.wait("written")
    return exported if exported.error else Outcome(whole.tolist())


def open_view(rank: Rank) -> Outcome:
    handle = rank.wait("handle")
    opened = attempt(_read_and_negate, handle) if handle else Outcome(error="no handle was exported")
    rank.post("written")
    return opened


def _read_and_negate(handle: bytes) -> list[list[float]]:
    rebuild, fields = pickle.loads(handle)
    view = rebuild(*fields[:6], torch.npu.current_device(), *fields[7:])  # as verl does
    seen = view.tolist()
    view.neg_()
    torch.npu.synchronize()
    return seen

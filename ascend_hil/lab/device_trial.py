"""The rank program that tries a device: it computes, copies and joins a collective. Only ranks import it."""

import os

import numpy as np
import torch
import torch.distributed as dist

from ascend_hil.ranks.program import Rank

_SIDE = 256  # several tiles of a cube unit
_COPIED_BYTES = 8 << 20


def try_device(rank: Rank) -> dict[str, str]:
    """For each step, what was wrong, or nothing. numpy is the reference, and every right result is exact."""
    steps = {"copy": _copy, "compute": _multiply}
    if rank.count > 1:
        steps["collective"] = _all_reduce
    return {step: _differences(*run(rank)) for step, run in steps.items()}


def _copy(rank: Rank) -> tuple[torch.Tensor, np.ndarray]:
    data = np.random.default_rng(rank.index).integers(-(2**31), 2**31, _COPIED_BYTES // 4, dtype=np.int32)
    return torch.from_numpy(data).to("npu").clone(), data


def _multiply(rank: Rank) -> tuple[torch.Tensor, np.ndarray]:
    left, right = _small_integers(rank.index), _small_integers(rank.index + rank.count)
    return torch.from_numpy(left).to("npu") @ torch.from_numpy(right).to("npu"), left @ right


def _all_reduce(rank: Rank) -> tuple[torch.Tensor, np.ndarray]:
    dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=rank.count)
    total = torch.from_numpy(_small_integers(rank.index)).to("npu")
    dist.all_reduce(total)
    return total, np.sum([_small_integers(index) for index in range(rank.count)], axis=0)


def _small_integers(seed: int) -> np.ndarray:
    """Their products and sums are exact in float32 and in HF32, in any order."""
    return np.random.default_rng(seed).integers(-2, 3, (_SIDE, _SIDE)).astype(np.float32)


def _differences(found: torch.Tensor, expected: np.ndarray) -> str:
    wrong = np.count_nonzero(found.cpu().numpy() != expected)
    return f"{wrong:,} of {expected.size:,} values are wrong" if wrong else ""

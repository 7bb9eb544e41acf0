"""The digest's speed beside raw xxh3-128, and the oracle's extra memory as the weights grow tenfold."""

import resource
import time
from collections.abc import Callable
from pathlib import Path

import torch
import xxhash

from ascend_hil.integrity import Seeded, digest, verify

MIB = 1 << 20
SIZES_MIB = (256, 2560)
LEAST_RATIO = 0.8
MOST_GROWTH_MIB = 16
_REPEATS = 7


def weight(mib: int) -> Seeded:
    return Seeded("bfloat16", (mib * 128, 4096), "bench")


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def speed_ratio() -> float:
    tensor = weight(SIZES_MIB[0]).tensor()
    raw = tensor.view(torch.uint8).numpy()
    rounds = [(cpu_seconds(lambda: digest(tensor)), cpu_seconds(lambda: xxhash.xxh3_128(raw))) for _ in range(_REPEATS)]
    ours, baseline = (tensor.nbytes / min(times) / 1e9 for times in zip(*rounds, strict=True))
    print(f"digest {ours:.1f} GB per CPU second; raw xxh3-128 {baseline:.1f}; ratio {ours / baseline:.2f}")
    return float(ours / baseline)


def extra_mib(mib: int) -> float:
    """For one tensor whose last byte is wrong, so that the diagnosis reads all of it too."""
    expected = weight(mib)
    tensor = expected.tensor()
    tensor.view(torch.uint8)[-1, -1] ^= 1
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    (finding,) = verify({"weight": expected}, {"weight": tensor})
    assert finding.first_bad_byte == tensor.nbytes - 1
    extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / MIB
    print(f"verifying {mib} MiB takes {extra:.0f} MiB more at its peak")
    return extra


def main() -> int:
    torch.set_num_threads(1)
    small, large = map(extra_mib, SIZES_MIB)  # in this order, because a process's peak never falls
    return int(speed_ratio() < LEAST_RATIO or large - small > MOST_GROWTH_MIB)


if __name__ == "__main__":
    raise SystemExit(main())

"""Rank programs for the encoder of verl's delta sync. They run on the host: the engine around it needs CUDA."""

import torch

from ascend_hil.checks import Rank
from ascend_hil.integrity import Finding, Seeded, verify
from ascend_hil.subjects.verl_adapter.transfer import delta_sync
from suites.transfer.payloads import PAYLOADS

_OFFSET = 5  # of the shard within its parameter


def patch_every_pattern(rank: Rank) -> tuple[list[Finding], int, int]:
    """Every bf16 value replaces the one of opposite sign, or itself. Also how many changed, and how many were sent."""
    ((name, new),) = PAYLOADS["every-bfloat16"].expected(1)
    old = new.tensor().view(torch.int16)
    old[::2] ^= -0x8000
    positions, values = delta_sync("sparse_gather").shard_delta_indices(new.tensor(), old.view(torch.bfloat16), _OFFSET)
    old[positions - _OFFSET] = values.view(torch.int16)
    return verify({name: new}, {name: old.view(torch.bfloat16)}), len(old) // 2, len(positions)


def checksum_notices(rank: Rank) -> dict[str, bool]:
    checksum = delta_sync("encode").checksum
    positions = torch.arange(0, 4000, 4, dtype=torch.int32)
    values = Seeded("int16", (1000,), "delta").tensor() & 0x3FFF  # finite, as bf16
    damaged = {
        "undamaged": (positions.clone(), values.clone()),
        "a-bit-of-a-value": (positions, _flipped(values, 3)),
        "a-bit-of-a-position": (_flipped(positions, 3), values),
        "the-same-bit-twice": (positions, _flipped(values, 3, 4)),
        "reordered-values": (positions, values.flip(0)),
        "reordered-positions": (positions.flip(0), values),
    }

    def of(some_positions: torch.Tensor, some_values: torch.Tensor) -> int:
        return int(checksum(some_positions.view(torch.uint8), some_values.view(torch.bfloat16)))

    return {damage: of(*pair) != of(positions, values) for damage, pair in damaged.items()}


def _flipped(tensor: torch.Tensor, *places: int) -> torch.Tensor:
    damaged = tensor.clone()
    damaged[list(places)] ^= 1
    return damaged

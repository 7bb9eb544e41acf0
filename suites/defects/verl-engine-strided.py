"""verl's checkpoint engines raise on a weight that is not contiguous. Runs on a CPU, with verl 0.9.0 or later."""

import asyncio

import torch
from verl.checkpoint_engine.base import split_weight_chunks


async def count_chunks() -> int:
    return len([chunk async for chunk in split_weight_chunks([("w", torch.ones(4, 8).t())], 1 << 20)])


try:
    print(f"a transposed weight gives {asyncio.run(count_chunks())} chunk")
except RuntimeError as error:
    raise SystemExit(f"a transposed weight raises: {error}") from None

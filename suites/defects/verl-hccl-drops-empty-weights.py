"""The chunking that verl's HCCL engine uses drops a weight that has no elements. Runs on a CPU."""

import asyncio

import torch
from verl.checkpoint_engine.base import merge_weight_chunks, split_weight_chunks

sent = {"before": torch.ones(2), "empty": torch.ones(0, 4), "after": torch.ones(2)}


async def round_trip() -> list[str]:
    return [name async for name, _ in merge_weight_chunks(split_weight_chunks(sent.items(), 1 << 20), 1 << 20)]


received = asyncio.run(round_trip())
print(f"sent {list(sent)}, received {received}")
raise SystemExit(received != list(sent))

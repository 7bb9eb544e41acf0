"""The checksum of verl's delta sync does not change when the values are put in another order. Runs on a CPU."""

import torch
from verl.checkpoint_engine.delta_sync.encode import checksum

positions = torch.tensor([0, 5, 9], dtype=torch.int32).view(torch.uint8)
values = torch.tensor([1.0, -2.0, 0.375], dtype=torch.bfloat16)
intact, reordered = checksum(positions, values), checksum(positions, values.flip(0))
print(f"intact {intact:#x}, reordered {reordered:#x}")
raise SystemExit(intact == reordered)

"""On one rank, FSDP1 with use_orig_params raises for tied weights in bf16, in the forward pass after `no_sync`.

The gradient is then still bf16. `_use_sharded_grad_views` goes round torch's check of dtypes for a parameter, but not
for one that shares it. Needs only torch and a CPU.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def three_micro_batches(tied: bool) -> None:
    model = nn.Sequential(nn.Embedding(16, 8), nn.Linear(8, 16, bias=False))
    if tied:
        model[1].weight = model[0].weight
    precision = MixedPrecision(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    model = FullyShardedDataParallel(model, device_id="cpu", mixed_precision=precision, use_orig_params=True)
    for _ in range(2):
        with model.no_sync():
            model(torch.arange(4)).sum().backward()
    model(torch.arange(4)).sum().backward()


three_micro_batches(tied=False)
try:
    three_micro_batches(tied=True)
except RuntimeError as error:
    raise SystemExit(f"with tied weights, FSDP raises: {error}") from None

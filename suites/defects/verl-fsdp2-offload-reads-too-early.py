"""verl offloads an FSDP2 model with non-blocking copies, and FSDP2 at once reads a short shard on the host, to pad it.

That rank keeps whatever the pinned buffer held. Needs verl and two NPUs.

torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 verl-fsdp2-offload-reads-too-early.py
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from verl.utils.fsdp_utils import load_fsdp2_model_to_gpu, offload_fsdp2_model_to_cpu


def lost_rows(rows: int) -> int:
    model = torch.nn.Linear(4096, rows, bias=False, device="npu")
    before = model.weight.detach().clone()
    fully_shard(model)
    offload_fsdp2_model_to_cpu(model)
    torch.npu.synchronize()  # too late
    load_fsdp2_model_to_gpu(model)
    return int((model.weight.full_tensor() != before).any(dim=1).sum())


rank = int(os.environ["LOCAL_RANK"])
torch.npu.set_device(rank)
dist.init_process_group("hccl")
torch.manual_seed(0)
lost = {rows: lost_rows(rows) for rows in (1024, 1023)}
print(f"rank {rank}: rows that an offload changed, by the weight's number of rows: {lost}")
dist.barrier()
raise SystemExit(any(lost.values()))

"""dist.scatter on HCCL sends wrong data when its parts are not contiguous. Needs torch_npu and two NPUs.

ProcessGroupHCCL::scatter copies the parts into a buffer from c10d::newLikeFlat, which keeps their strides, and
HcclScatter then reads that buffer as if it were contiguous.

torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 torch-npu-scatter-ignores-strides.py
"""

import os

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401

rank = int(os.environ["LOCAL_RANK"])
torch.npu.set_device(rank)
dist.init_process_group("hccl")
columns = list(torch.arange(1.0, 9.0, device="npu").view(2, 4).chunk(2, dim=1))
share = torch.zeros(2, 2, device="npu")
dist.scatter(share, columns if rank == 0 else None, src=0)
print(f"rank {rank} got {share.tolist()}, and was sent {columns[rank].tolist()}")
raise SystemExit(share.tolist() != columns[rank].tolist())

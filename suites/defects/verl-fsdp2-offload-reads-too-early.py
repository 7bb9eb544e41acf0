"""verl offloads an FSDP2 model with non-blocking copies, and FSDP2 at once reads a short shard on the host, to pad it.

That rank keeps whatever the pinned buffer held. Needs verl and two devices: `ascend-hil sim a2 -- python THIS_FILE`.
"""

import tempfile

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from verl.utils.device import get_device_name, get_nccl_backend, get_torch_device
from verl.utils.fsdp_utils import load_fsdp2_model_to_gpu, offload_fsdp2_model_to_cpu


def lost_rows(rows: int) -> int:
    model = torch.nn.Linear(4096, rows, bias=False, device=get_device_name())
    before = model.weight.detach().clone()
    fully_shard(model)
    offload_fsdp2_model_to_cpu(model)
    get_torch_device().synchronize()  # too late
    load_fsdp2_model_to_gpu(model)
    return int((model.weight.full_tensor() != before).any(dim=1).sum())


def compare(rank: int, folder: str) -> None:
    get_torch_device().set_device(rank)
    dist.init_process_group(get_nccl_backend(), f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    lost = {rows: lost_rows(rows) for rows in (1024, 1023)}
    print(f"rank {rank}: rows that an offload changed, by the weight's number of rows: {lost}", flush=True)
    dist.barrier()
    raise SystemExit(int(any(lost.values())))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(compare, (scratch,), nprocs=2, start_method="spawn")

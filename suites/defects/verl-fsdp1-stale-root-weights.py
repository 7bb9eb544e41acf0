"""FSDP1 keeps its root's gathered weights after a forward pass, and verl's restore writes only the shards.

verl frees that copy only where `fsdp_size` is above 1, and its default is -1. Needs verl, on a CPU.
"""

import tempfile

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel
from verl.utils.fsdp_utils import fsdp1_sharded_load_from_cpu, fsdp1_sharded_save_to_cpu


def compare(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    layer = torch.nn.Linear(2, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    model = FullyShardedDataParallel(layer, device_id=torch.device("cpu"))
    newer = {name: 2 * shard for name, shard in fsdp1_sharded_save_to_cpu(model).items()}
    with torch.no_grad():
        model(torch.ones(2))
        fsdp1_sharded_load_from_cpu(model, newer)
        found = model(torch.ones(2)).item()
    print(f"rank {rank}: the restored weights give 4.0, and the model gives {found}", flush=True)
    raise SystemExit(int(found != 4))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            torch.multiprocessing.start_processes(compare, (scratch,), nprocs=2, start_method="fork")
        except torch.multiprocessing.ProcessExitedException as ended:
            if ended.signal_name:
                raise
            raise SystemExit(ended.exit_code) from None

"""After a forward pass and offloading, FSDP1's root still holds its gathered weights: the embeddings and the head.

verl frees them only where `fsdp_size` is above 1, and its default is -1. Needs verl, on a CPU.
"""

import tempfile
from unittest.mock import MagicMock

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel
from verl.utils.fsdp_utils import offload_fsdp_model_to_cpu
from verl.workers.engine.fsdp.transformer_impl import EngineEvalModeCtx, FSDPEngine


def gathered_bytes(fsdp_size: int) -> int:
    engine = MagicMock(FSDPEngine, engine_config=MagicMock(fsdp_size=fsdp_size), ulysses_parallel_group=None)
    engine.module = FullyShardedDataParallel(torch.nn.Linear(64, 64), device_id=torch.device("cpu"))
    with EngineEvalModeCtx(engine), torch.no_grad():
        engine.module(torch.ones(64))
    offload_fsdp_model_to_cpu(engine.module, empty_cache=False)
    return engine.module._flat_param._full_param_padded.untyped_storage().nbytes()


def compare(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    held = {size: gathered_bytes(size) for size in (2, -1)}
    print(f"rank {rank}: bytes still gathered, by fsdp_size: {held}", flush=True)
    raise SystemExit(int(held[-1] > 0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            torch.multiprocessing.start_processes(compare, (scratch,), nprocs=2, start_method="fork")
        except torch.multiprocessing.ProcessExitedException as ended:
            if ended.signal_name:
                raise
            raise SystemExit(ended.exit_code) from None

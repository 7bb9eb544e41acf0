"""verl cannot load distributed weights and then a fully reshardable optimizer state.

`MegatronCheckpointManager.load_checkpoint` uses one sharded state dict for both. Loading the weights replaces its
tensors, and the optimizer looks its parameters up by identity. Needs verl, megatron-core and triton, on a CPU.
"""

import tempfile
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer import MegatronModule, TransformerConfig
from verl.utils.megatron.dist_checkpointing import load_dist_checkpointing, save_dist_checkpointing


class CpuForCuda(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.type and len(args) == 1:
            return "torch.cuda.FloatTensor"
        return function(*args, **{key: "cpu" if key == "device" else value for key, value in (kwargs or {}).items()})


def main(folder: str) -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
    module = MegatronModule(config)
    module.weight = torch.nn.Parameter(torch.ones(4, 4))
    model = DistributedDataParallel(config, DistributedDataParallelConfig(use_distributed_optimizer=True), module)
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=1e-3, clip_grad=0, use_distributed_optimizer=True), [model])
    optimizer.step()
    save_dist_checkpointing({"model": module.sharded_state_dict()}, folder)

    shards = {"model": module.sharded_state_dict()}
    metadata = {"distrib_optim_sharding_type": "fully_reshardable"}
    optimizer.sharded_state_dict(shards, is_loading=True, metadata=metadata)
    print("before the weights are loaded, the optimizer finds its parameters")
    load_dist_checkpointing(dict(shards), folder)
    try:
        optimizer.sharded_state_dict(shards, is_loading=True, metadata=metadata)
    except ValueError as error:
        raise SystemExit(f"afterwards: {error}") from None


if __name__ == "__main__":  # saving spawns a helper, which imports this file
    torch.cuda.current_device, torch.cuda.synchronize = lambda: "cpu", lambda *device: None
    with CpuForCuda(), tempfile.TemporaryDirectory() as scratch:
        main(scratch)

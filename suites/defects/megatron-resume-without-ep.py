"""A fully reshardable optimizer state that was saved at EP=2 does not load at EP=1.

At EP=2 experts have an optimizer of their own, so the state is keyed by position. Needs megatron-core and triton:

    torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 megatron-resume-without-ep.py
"""

import tempfile
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, distrib_optimizer, get_megatron_optimizer
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import MegatronModule, TransformerConfig
from megatron.core.transformer.mlp import MLPSubmodules
from megatron.core.transformer.moe.experts import SequentialMLP

METADATA = {"distrib_optim_sharding_type": "fully_reshardable", "chained_optim_avoid_prefix": True}


class CpuForCuda(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.type and len(args) == 1:
            return "torch.cuda.FloatTensor"
        return function(*args, **{key: "cpu" if key == "device" else value for key, value in (kwargs or {}).items()})


def optimizer_and_shards(ep: int) -> tuple:
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(expert_model_parallel_size=ep)
    sizes = {"num_layers": 1, "hidden_size": 4, "num_attention_heads": 1, "num_moe_experts": 2}
    config = TransformerConfig(
        **sizes, expert_model_parallel_size=ep, add_bias_linear=False, use_cpu_initialization=True
    )
    module, groups = MegatronModule(config), ProcessGroupCollection.use_mpu_process_groups()
    module.router = torch.nn.Linear(4, 2)
    module.experts = SequentialMLP(2 // ep, config, MLPSubmodules(ColumnParallelLinear, RowParallelLinear), groups)
    model = DistributedDataParallel(config, DistributedDataParallelConfig(use_distributed_optimizer=True), module)
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=1e-3, use_distributed_optimizer=True), [model])
    shards = optimizer.sharded_state_dict(module.sharded_state_dict(), is_loading=True, metadata=METADATA)
    return optimizer, {"optimizer": shards}


def main(folder: str) -> None:
    dist.init_process_group("gloo")
    dist.broadcast_object_list(shared := [folder])
    dist_checkpointing.save(optimizer_and_shards(ep=2)[1], shared[0])
    for ep in (2, 1):
        optimizer, shards = optimizer_and_shards(ep)
        state = dist_checkpointing.load(shards, shared[0])["optimizer"]
        dist.barrier()
        try:
            optimizer.load_state_dict(state)
        except KeyError as error:
            raise SystemExit(f"saved at EP=2, loaded at EP={ep}: {error!r}") from None
        print(f"saved at EP=2, loaded at EP={ep}: works")


if __name__ == "__main__":  # saving spawns a helper, which imports this file
    torch.cuda.current_device, torch.cuda.synchronize = lambda: "cpu", lambda *device: None
    distrib_optimizer.HAVE_APEX_OR_TE = True  # like theirs, this Adam keeps no step for each parameter
    torch.optim.AdamW.__setstate__ = torch.optim.Optimizer.__setstate__
    with CpuForCuda(), tempfile.TemporaryDirectory() as scratch:
        main(scratch)

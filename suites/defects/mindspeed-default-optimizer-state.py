"""With MindSpeed, the optimizer cannot load its own state in the form that verl saves by default.

Needs MindSpeed's branch core_r0.18.0, megatron-core 0.18 and one NPU.
"""

import tempfile

import mindspeed.megatron_adaptor  # noqa: F401  (before Megatron)
import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer import MegatronModule, TransformerConfig

if __name__ == "__main__":  # saving starts a process
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
    module = MegatronModule(config)
    module.layer = torch.nn.Linear(4, 4).npu()
    model = DistributedDataParallel(config, DistributedDataParallelConfig(use_distributed_optimizer=True), module)
    optimizer = get_megatron_optimizer(OptimizerConfig(lr=1e-3, use_distributed_optimizer=True), [model])
    metadata = {"distrib_optim_sharding_type": "dp_reshardable", "dp_cp_group": dist.group.WORLD}
    state = optimizer.sharded_state_dict({}, is_loading=True, metadata=metadata)
    with tempfile.TemporaryDirectory() as folder:
        dist_checkpointing.save(state, folder)
        state = dist_checkpointing.load(optimizer.sharded_state_dict({}, is_loading=True, metadata=metadata), folder)
    try:
        with torch.no_grad():  # in fp32, the shards are views of the parameters
            optimizer.load_state_dict(state)
    except NotImplementedError as error:
        raise SystemExit(f"loading the state that core saved: {error!r}") from None

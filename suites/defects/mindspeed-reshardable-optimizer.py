"""With MindSpeed, the optimizer cannot load the fully reshardable state that it has just given.

Needs MindSpeed 0.16, megatron-core 0.16 and one NPU.
"""

import mindspeed.megatron_adaptor  # noqa: F401  (before Megatron)
import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer import MegatronModule, TransformerConfig

dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()
config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
module = MegatronModule(config)
module.layer = torch.nn.Linear(4, 4).npu()
model = DistributedDataParallel(config, DistributedDataParallelConfig(use_distributed_optimizer=True), module)
optimizer = get_megatron_optimizer(OptimizerConfig(lr=1e-3, use_distributed_optimizer=True), [model])
metadata = {"distrib_optim_sharding_type": "fully_reshardable", "dp_cp_group": dist.group.WORLD}
state = optimizer.sharded_state_dict(module.sharded_state_dict(metadata=metadata), is_loading=True, metadata=metadata)
try:
    optimizer.load_state_dict(state)
except NotImplementedError as error:
    raise SystemExit(f"loading the state that core gave: {error!r}") from None

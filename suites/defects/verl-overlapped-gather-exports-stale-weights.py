"""With overlap_param_gather, Megatron gathers updated weights in the next forward pass, but verl exports them first.

Each rank then holds the new values only of its own shard. Needs verl's Megatron stack and two NPUs.

torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 verl-overlapped-gather-exports-stale-weights.py
"""

import os
from types import SimpleNamespace

import mindspeed.megatron_adaptor  # noqa: F401
import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer import TransformerConfig
from verl.workers.engine.megatron.transformer_impl import MegatronEngine

rank = int(os.environ["LOCAL_RANK"])
torch.npu.set_device(rank)
dist.init_process_group("hccl")
parallel_state.initialize_model_parallel()
layer = torch.nn.Linear(64, 64, bias=False, device="npu")
overlapped = {"use_distributed_optimizer": True, "overlap_param_gather": True}
config = TransformerConfig(num_layers=1, hidden_size=64, num_attention_heads=1)
model = DistributedDataParallel(config, DistributedDataParallelConfig(overlap_grad_reduce=True, **overlapped), layer)
engine = MegatronEngine.__new__(MegatronEngine)
engine.module, engine.optimizer = [model], get_megatron_optimizer(OptimizerConfig(lr=0.1, **overlapped), [model])
engine.engine_config = SimpleNamespace(param_offload=False, optimizer_offload=False)
before = layer.weight.detach().clone()
with engine.train_mode(disable_auto_offload=True):
    model(torch.ones(64, device="npu")).sum().backward()
    model.finish_grad_sync()
    engine.optimizer_step()
stale = (layer.weight == before).float().mean().item()
print(f"rank {rank}: after the update, {stale:.0%} of the weights that verl would export are the old ones")
dist.barrier()
raise SystemExit(stale > 0)

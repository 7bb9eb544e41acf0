"""Megatron's data parallelism around plain layers, in which the host never waits. A real model's waits hide races."""

import os
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer import TransformerConfig
from verl.utils import megatron_utils

from ascend_hil.checks import Rank
from ascend_hil.training.load import Load

_WIDTH = 15  # no rank count divides a layer, so the buckets are padded
_LAYERS, _STEPS = 4, 3
_ADAM = {"lr": 0.01, "weight_decay": 0.0}


def distance_from_plain_adam(
    rank: Rank, data_parallel: dict[str, Any], optimizer: dict[str, Any], offload: bool
) -> float:
    """The largest error of a weight after three steps, in learning rates."""
    dist.init_process_group("hccl", os.environ["DIST_INIT_METHOD"], rank=rank.index, world_size=rank.count)
    parallel_state.initialize_model_parallel()
    torch.npu.matmul.allow_hf32 = False
    rows = torch.randn(_STEPS, rank.count, 8, _WIDTH, generator=torch.Generator().manual_seed(1))
    trained = _on_megatron(rows[:, rank.index].npu(), data_parallel, optimizer, offload)
    errors = [(ours.cpu() - plain).abs().max() for ours, plain in zip(trained, _on_the_host(rows), strict=True)]
    return float(torch.stack(errors).max()) / _ADAM["lr"]


def _layers() -> torch.nn.Sequential:
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(_WIDTH, _WIDTH, bias=False) for _ in range(_LAYERS)))


def _on_the_host(rows: torch.Tensor) -> list[torch.Tensor]:
    model = _layers()
    adam = torch.optim.AdamW(model.parameters(), **_ADAM)
    for batch in rows:
        adam.zero_grad()
        model(batch).square().mean().backward()
        adam.step()
    return [each.detach() for each in model.parameters()]


def _on_megatron(
    rows: torch.Tensor, data_parallel: dict[str, Any], optimizer_options: dict[str, Any], offload: bool
) -> list[torch.Tensor]:
    load, layers = Load(), _layers().npu()
    config = TransformerConfig(num_layers=1, hidden_size=_WIDTH, num_attention_heads=1)
    buckets = DistributedDataParallelConfig(use_distributed_optimizer=True, bucket_size=_WIDTH**2, **data_parallel)
    model = DistributedDataParallel(config, buckets, layers)
    options = OptimizerConfig(use_distributed_optimizer=True, clip_grad=0.0, **_ADAM, **optimizer_options)
    with torch.no_grad():  # or the shards of fp32 weights are no leaves, which the optimizer on the host refuses
        optimizer = get_megatron_optimizer(options, [model])
    for batch in rows:
        model.zero_grad_buffer()
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        load.add()
        loss.backward()
        model.finish_grad_sync()
        load.add()
        optimizer.step()
        if offload:
            megatron_utils.offload_megatron_optimizer(optimizer)
            megatron_utils.offload_megatron_model_to_cpu([model])
            megatron_utils.load_megatron_model_to_gpu([model])
            megatron_utils.load_megatron_optimizer(optimizer)
    model(rows[0])  # an overlapped gather ends in the next forward pass
    return [each.detach() for each in layers.parameters()]

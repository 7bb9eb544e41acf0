"""Whole weights and gradients under their transformers names, gathered without any of verl's code."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel

Named = Iterator[tuple[str, torch.Tensor]]

_WRAPPERS = re.compile(r"_fsdp_wrapped_module\.|base_model\.model\.|base_layer\.|default\.")


def plain_name(name: str) -> str:
    """Without what FSDP and peft add."""
    return _WRAPPERS.sub("", name)


def weights(engine: Any) -> Named:
    """With the buffers that a checkpoint has, such as a router's bias."""
    if isinstance(engine.module, FullyShardedDataParallel):
        yield from _as_in_transformers(engine, _unflattened(engine.module, lambda handle: handle.flat_param.data))
    else:
        yield from _as_in_transformers(engine, _gathered(engine.module, lambda weight: weight))
    for prefix, module in engine.module.named_modules():
        for name, buffer in module.named_buffers(prefix, recurse=False):
            if name.rpartition(".")[2] not in module._non_persistent_buffers_set:
                yield plain_name(name), buffer


def gradients(engine: Any) -> Named:
    if isinstance(engine.module, FullyShardedDataParallel):
        return _as_in_transformers(engine, _unflattened(engine.module, lambda handle: handle.sharded_grad))
    return _as_in_transformers(engine, _gathered(engine.module, lambda weight: weight.grad))


def _as_in_transformers(engine: Any, tensors: Named) -> Named:
    """Where verl replaces a model's experts with a class of its own, that holds their matrices transposed."""
    modules = engine.module.named_modules()
    replaced = {plain_name(name) for name, module in modules if re.fullmatch(r"NPU\w+Experts", type(module).__name__)}
    return ((name, each.mT if name.rpartition(".")[0] in replaced else each) for name, each in tensors)


def _gathered(module: torch.nn.Module, shard_of: Callable[[Any], Any]) -> Named:
    for name, weight in module.named_parameters():
        if (shard := shard_of(weight)) is not None:
            yield plain_name(name), shard.detach().to("npu").full_tensor()


def _unflattened(module: torch.nn.Module, shard_of: Callable[[Any], torch.Tensor | None]) -> Named:
    """FSDP1 has no public way to whole gradients unless `use_orig_params` is on, and verl leaves it off."""
    for prefix, unit in module.named_modules():
        handle = unit._handle if isinstance(unit, FullyShardedDataParallel) else None
        if handle is None or (shard := shard_of(handle)) is None:
            continue
        flat = torch.empty(shard.numel() * handle.world_size, dtype=shard.dtype, device="npu")
        dist.all_gather_into_tensor(flat, shard.detach().to("npu"), group=handle.process_group)
        views = handle._get_unflat_views(flat[: handle.flat_param._unpadded_unsharded_size.numel()])
        for name, view in zip(handle.flat_param._fqns, views, strict=True):
            yield plain_name(f"{prefix}.{name}".removeprefix(".")), view

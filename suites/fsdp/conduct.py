"""Watches whether options take effect. A dropped one changes no result, only memory and speed."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from ascend_hil.training.verl_steps import Trainer
from suites.fsdp.findings import EngineObservations


def first_linear_layer(model: torch.nn.Module) -> torch.nn.Module:
    return next(module for module in model.modules() if type(module).__name__.endswith("GatedDeltaNet"))


def watch_one_step(trainer: Trainer) -> EngineObservations:
    engine, passes = trainer.worker.engine, []
    layer = first_linear_layer(engine.module)

    def note(module: torch.nn.Module, _: Any, output: torch.Tensor) -> None:
        passes.append(("train" if module.training else "eval", _dtype(output)))

    layer.in_proj_qkv.register_forward_hook(note)
    gradients = map(torch.from_numpy, trainer.step(0).gradients.values())
    weights = [_local(weight) for weight in engine.module.parameters()]
    moments = [_local(state["exp_avg"]) for state in engine.optimizer.state.values() if state]
    return EngineObservations(
        dict(_suppliers(engine.module, sys.modules[type(layer).__module__])),
        passes,
        {tensor.device.type for tensor in weights + moments},
        sum(weight.numel() for weight in weights) / trainer.spec.model.parameters,
        any((gradient.bfloat16() != gradient).any() for gradient in gradients),
        {_dtype(buffer) for buffer in engine.module.buffers()},
    )


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _suppliers(model: torch.nn.Module, modeling: Any) -> Iterator[tuple[str, str]]:
    yield "apply_rotary_pos_emb", modeling.apply_rotary_pos_emb.__module__
    for kind in {type(module) for module in model.modules()}:
        if kind.__name__.endswith(("RMSNorm", "RMSNormGated", "Experts")):
            yield f"{kind.__name__}.forward", kind.forward.__module__

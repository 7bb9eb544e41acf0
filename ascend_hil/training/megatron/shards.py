"""Whole weights and gradients under their transformers names, from Megatron's shards. Only ranks import this."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ascend_hil.models.info import ModelInfo
from ascend_hil.subjects.verl_adapter.megatron import summed_gradient
from ascend_hil.subjects.verl_adapter.training import with_experts_stacked
from ascend_hil.training.megatron.conversion import STORED_MINUS_ONE

_BUFFERS = ("e_score_correction_bias",)  # exported with the weights, and without a gradient
_MAGNIFIED = 2.0**40  # so that the 1 which the export adds to some norms is lost in rounding, and no gradient is


def weights(engine: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """What verl would send to the rollout engine. With LoRA, the base model and the adapters apart."""
    if engine.peft_cls:
        engine.to("npu", model=True, optimizer=False, grad=False)
        base = engine.bridge.export_hf_weights(engine.module, merge_adapter_weights=False)
        yield from _stacked(engine, ((name.replace(".base_layer.", "."), tensor) for name, tensor in base))
        yield from engine.bridge.export_adapter_weights(engine.module)
    else:
        yield from for_rollout(engine)
    if engine.is_param_offload_enabled:  # as verl's worker does after a weight sync
        engine.to("cpu", model=True, optimizer=False, grad=False)


def gradients(engine: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Only the bridge knows how shards join, so the gradients take the weights' place for one export."""
    parameters = [parameter for chunk in engine.module for parameter in chunk.parameters() if parameter.requires_grad]
    kept = [parameter.detach().cpu().clone() for parameter in parameters]
    for parameter in parameters:
        parameter.data.copy_(summed_gradient(engine, parameter) * _MAGNIFIED)
    for name, tensor in engine.bridge.export_adapter_weights(engine.module) if engine.peft_cls else for_rollout(engine):
        if not name.endswith(_BUFFERS):
            yield name, (tensor.float() - name.endswith(STORED_MINUS_ONE) * 1.0) / _MAGNIFIED
    for parameter, weight in zip(parameters, kept, strict=True):
        parameter.data.copy_(weight)


def for_rollout(engine: Any) -> Iterator[tuple[str, torch.Tensor]]:
    return _stacked(engine, engine.get_per_tensor_param()[0])


def _stacked(engine: Any, tensors: Iterable[tuple[str, torch.Tensor]]) -> Iterator[tuple[str, torch.Tensor]]:
    return with_experts_stacked(tensors, ModelInfo.of(engine.model_config.hf_config.to_dict()).experts)

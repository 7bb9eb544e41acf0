"""What the checks change in a built engine, so that a limit of a kernel hides nothing else. Only ranks import this."""

import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch
import torch_npu

from ascend_hil.training.fsdp.delta_rules import variable_length
from ascend_hil.training.verl_steps import erf_gelu


def use_exact_gelu_in_merger(engine: Any) -> None:
    for name, module in _modules(engine):
        if name.endswith("vision_model.merger"):
            module.activation_func = erf_gelu


def use_torch_delta_rule_on_packed_rows(engine: Any) -> None:
    """The kernel refuses fp32, and `deterministic_mode`, which avoids the kernel, refuses packed rows."""
    core = sys.modules["megatron.core.ssm.gated_delta_net"]
    for _, module in _modules(engine):
        if "gated_delta_rule" in vars(module):
            module.gated_delta_rule = variable_length(core.torch_chunk_gated_delta_rule)


@functools.cache
def stack_expert_weights() -> None:
    """MindSpeed gives the grouped matmul a list of weights. The vendor documents fp32 only for one stacked weight."""
    grouped_matmul = torch_npu.npu_grouped_matmul

    def with_one_weight(x: list[torch.Tensor], weight: list[torch.Tensor], **options: Any) -> list[torch.Tensor]:
        return grouped_matmul(x, [torch.stack(list(weight))] if len(weight) > 1 else weight, **options)

    torch_npu.npu_grouped_matmul = with_one_weight


def give_row_layers_their_sizes() -> None:
    """The bridge's LoRA reads them under Transformer Engine's names, which MindSpeed's layers lack."""
    layer = sys.modules["megatron.core.extensions.transformer_engine"].TERowParallelLinear
    layer.in_features = property(lambda self: self.weight.shape[1])
    layer.out_features = property(lambda self: self.weight.shape[0])


def _modules(engine: Any) -> Iterator[tuple[str, torch.nn.Module]]:
    for chunk in engine.module:
        yield from chunk.named_modules()

"""verl's Megatron engine: its workarounds, and its tensors as the bridge exports them. Only ranks import this."""

import functools
import sys
from typing import Any

import torch
import torch_npu

from ascend_hil.models.info import ModelInfo
from ascend_hil.subjects.verl_adapter import megatron as adapter
from ascend_hil.subjects.verl_adapter.training import compose_ahead, with_experts_stacked
from ascend_hil.training import delta_rules
from ascend_hil.training.engine import Engine, Named
from ascend_hil.training.exports import STORED_MINUS_ONE
from ascend_hil.training.setups import ACTOR, RESUMABLE, override
from ascend_hil.training.spec import Precision
from ascend_hil.training.verl_steps import erf_gelu

_ASCEND_ENGINE = "MindspeedEngineWithLMHead"
_BUFFERS = ("e_score_correction_bias",)  # exported with the weights, and without a gradient
_MAGNIFIED = 2.0**40  # so that the 1 which the export adds to some norms is lost in rounding, and no gradient is

compose_ahead("model_engine=megatron")


class MegatronEngine(Engine):
    default_overrides = (override(f"{ACTOR}.checkpoint.load_contents", RESUMABLE),)
    excusing_refusals = staticmethod(adapter.refusals_as_not_applicable)

    def before_building(self) -> None:
        chosen = type(self.verl).__name__
        assert self.is_critic or chosen == _ASCEND_ENGINE, f"verl chose {chosen}, and not {_ASCEND_ENGINE}"
        if self.spec.precision == "fp32":  # the engine handles it; only the config's validation objects
            object.__setattr__(self.verl.engine_config, "dtype", "float32")
        if self.spec.lora and self.setup.sized_row_layers:
            _give_row_layers_their_sizes()

    def after_building(self) -> None:
        modules = [each for chunk in self.verl.module for each in chunk.named_modules()]
        if self.setup.exact_merger_gelu:
            _use_exact_gelu_in_merger(modules)
        if self.spec.precision == "fp32" and self.setup.packed:
            _use_torch_delta_rule_on_packed_rows(modules)
        if self.spec.precision == "fp32" and self.setup.stacked_fp32_experts:
            _stack_expert_weights()

    @staticmethod
    def weights_of(engine: Any) -> Named:
        """What verl would send to the rollout engine. With LoRA, the base model and the adapters come apart."""
        if engine.peft_cls:
            engine.to("npu", model=True, optimizer=False, grad=False)
            base = engine.bridge.export_hf_weights(engine.module, merge_adapter_weights=False)
            yield from _stacked(engine, ((name.replace(".base_layer.", "."), tensor) for name, tensor in base))
            yield from engine.bridge.export_adapter_weights(engine.module)
        else:
            yield from tensors_for_rollout(engine)
        if engine.is_param_offload_enabled:  # as verl's worker does after a weight sync
            engine.to("cpu", model=True, optimizer=False, grad=False)

    @staticmethod
    def gradients_of(engine: Any) -> Named:
        """Only the bridge knows how shards join, so the gradients take the weights' place for one export."""
        parameters = [each for chunk in engine.module for each in chunk.parameters() if each.requires_grad]
        kept = [parameter.detach().cpu().clone() for parameter in parameters]
        for parameter in parameters:
            parameter.data.copy_(adapter.summed_gradient(engine, parameter) * _MAGNIFIED)
        export = engine.bridge.export_adapter_weights(engine.module) if engine.peft_cls else tensors_for_rollout(engine)
        for name, tensor in export:
            if not name.endswith(_BUFFERS):
                added = 1.0 if name.endswith(STORED_MINUS_ONE) else 0.0
                yield name, (tensor.float() - added) / _MAGNIFIED
        for parameter, weight in zip(parameters, kept, strict=True):
            parameter.data.copy_(weight)

    @property
    def weights_in(self) -> Precision:
        """In bf16, Megatron exports the rounded weights and not the optimizer's fp32 copies."""
        return self.spec.precision

    def close(self) -> None:
        adapter.parallel_state.destroy_model_parallel()  # verl would keep this engine's groups


ENGINE = MegatronEngine


def tensors_for_rollout(engine: Any) -> Named:
    return _stacked(engine, engine.get_per_tensor_param()[0])


def _stacked(engine: Any, tensors: Named) -> Named:
    return with_experts_stacked(tensors, ModelInfo.of(engine.model_config.hf_config.to_dict()).experts)


def _use_exact_gelu_in_merger(modules: list[tuple[str, torch.nn.Module]]) -> None:
    """Otherwise a known defect of torch_npu would hide any other fault in a batch with pictures."""
    for name, module in modules:
        if name.endswith("vision_model.merger"):
            module.activation_func = erf_gelu


def _use_torch_delta_rule_on_packed_rows(modules: list[tuple[str, torch.nn.Module]]) -> None:
    """The kernel refuses fp32, and `deterministic_mode`, which avoids the kernel, refuses packed rows."""
    core = sys.modules["megatron.core.ssm.gated_delta_net"]
    for _, module in modules:
        if "gated_delta_rule" in vars(module):
            module.gated_delta_rule = delta_rules.variable_length(core.torch_chunk_gated_delta_rule)


@functools.cache
def _stack_expert_weights() -> None:
    """MindSpeed gives the grouped matmul a list of weights. The vendor documents fp32 only for one stacked weight."""
    grouped_matmul = torch_npu.npu_grouped_matmul

    def with_one_weight(x: list[torch.Tensor], weight: list[torch.Tensor], **options: Any) -> list[torch.Tensor]:
        return grouped_matmul(x, [torch.stack(list(weight))] if len(weight) > 1 else weight, **options)

    torch_npu.npu_grouped_matmul = with_one_weight


def _give_row_layers_their_sizes() -> None:
    """The bridge's LoRA reads them under Transformer Engine's names, which MindSpeed's layers lack."""
    layer = sys.modules["megatron.core.extensions.transformer_engine"].TERowParallelLinear
    layer.in_features = property(lambda self: self.weight.shape[1])
    layer.out_features = property(lambda self: self.weight.shape[0])

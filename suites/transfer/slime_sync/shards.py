"""A trainer rank's share of the weights, named and laid out as Megatron holds them. slime must undo all of this."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from suites.transfer.slime_sync import weights
from suites.transfer.slime_sync.jobs import TRAINERS, Split
from suites.transfer.slime_sync.weights import EXPERTS, GROUPS, HEAD, HIDDEN, LAYERS, MTP, TEXT
from suites.transfer.tensors import Named

_SPLIT_AXES = {
    "tp-ep": ("tensor_model", "expert_model"),
    "tp-etp": ("tensor_model", "expert_tensor"),
    "pp": ("pipeline_model",),
    "dp": ("data",),
}
_GETTER = re.compile(r"get_(\w+)_parallel_(world_size|rank|group)")
Tensors = dict[str, torch.Tensor]
_PADDING_ROWS = 7
_UNSHARDED = {
    "linear_attn.A_log": "self_attention.linear_attn.A_log",
    "self_attn.q_norm.weight": "self_attention.q_layernorm.weight",
    "self_attn.k_norm.weight": "self_attention.k_layernorm.weight",
    "mlp.gate.weight": "mlp.router.weight",
    "mlp.gate.e_score_correction_bias": "mlp.router.expert_bias",
    "mlp.shared_expert_gate.weight": "mlp.shared_experts.gate_weight",
}


class _ParallelState:
    """Takes the place of Megatron's `mpu`, for two trainer ranks."""

    def arrange(self, split: Split) -> None:
        self.split = split
        self._alone = [dist.new_group([rank]) for rank in range(TRAINERS)][dist.get_rank()]

    def world_size(self, axis: str) -> int:
        return TRAINERS if axis in _SPLIT_AXES[self.split] else 1

    def rank(self, axis: str, with_context_parallel: bool = False) -> int:
        return int(dist.get_rank()) % self.world_size(axis)

    def group(self, axis: str) -> Any:
        return dist.group.WORLD if self.world_size(axis) > 1 else self._alone

    def layer_offset(self, config: object, vp_stage: int = 0) -> int:
        """A pipeline has two virtual stages of one layer on each rank."""
        return TRAINERS * vp_stage + self.rank("pipeline_model")

    def __getattr__(self, name: str) -> Any:
        getter = _GETTER.fullmatch(name)
        if getter is None or not any(getter[1] in axes for axes in _SPLIT_AXES.values()):
            raise AttributeError(f"mpu.{name} is not modelled")
        return functools.partial(getattr(self, getter[2]), getter[1])


layout = _ParallelState()


@dataclass
class PipelineStage:
    """As much of a Megatron module as slime reads."""

    tensors: Tensors = field(default_factory=dict)
    config: None = None

    def named_parameters(self) -> list[Named]:
        return [(name, tensor) for name, tensor in self.tensors.items() if "expert_bias" not in name]

    def named_buffers(self) -> list[Named]:
        biases = [(name, tensor) for name, tensor in self.tensors.items() if "expert_bias" in name]
        return [*biases, ("module.module.rotary_pos_emb.inv_freq", torch.zeros(2))]  # which no engine wants


@functools.cache
def stages_at(step: int) -> list[Tensors]:
    whole = {name: source.tensor() for name, source in weights.at_step(step).items()}
    if layout.world_size("pipeline_model") == 1:
        layers = [list(range(LAYERS))]
    else:
        layers = [[layout.layer_offset(None, stage)] for stage in range(LAYERS // TRAINERS)]
    wrappers = "module." if layout.split == "dp" else "module.module."  # without Megatron's DDP, and with it
    return [{wrappers + name: tensor for name, tensor in _stage(whole, own)} for own in layers]


def _stage(whole: Tensors, layers: list[int]) -> Iterator[Named]:
    if 0 in layers:
        yield "embedding.word_embeddings.weight", _split(_padded(whole[f"{TEXT}.embed_tokens.weight"]), 0)
    for local, layer in enumerate(layers):
        yield from _with_prefix(f"decoder.layers.{local}", _layer(_without_prefix(whole, f"{TEXT}.layers.{layer}")))
    if LAYERS - 1 in layers:
        yield "decoder.final_layernorm.weight", _on_device(whole[f"{TEXT}.norm.weight"])
        yield from _with_prefix("mtp.layers.0.transformer_layer", _layer(_without_prefix(whole, MTP)))
        yield "output_layer.weight", _split(_padded(whole["lm_head.weight"]), 0)


def _layer(own: Tensors) -> Iterator[Named]:
    yield from ((theirs, _on_device(own[name])) for name, theirs in _UNSHARDED.items() if name in own)
    if "self_attn.q_proj.weight" in own:
        yield "self_attention.linear_qkv.layer_norm_weight", _on_device(own["input_layernorm.weight"])
        yield "self_attention.linear_qkv.weight", _split(_fused_qkv(own), 0)
        yield "self_attention.linear_proj.weight", _split(own["self_attn.o_proj.weight"], 1)
    else:
        yield "self_attention.input_layernorm.weight", _on_device(own["input_layernorm.weight"])
        duplicated = _on_device(own["linear_attn.in_proj_qkv.weight"], dim=0)
        duplicated.parallel_mode = "duplicated"  # Transformer Engine's mark for a copy on each rank
        yield "self_attention.linear_attn.in_proj_qkv.weight", duplicated
    if "mlp.gate.weight" not in own:
        yield "mlp.linear_fc1.layer_norm_weight", _on_device(own["post_attention_layernorm.weight"])
        yield from _with_prefix("mlp", _mlp(_without_prefix(own, "mlp"), "tensor_model"))
        return
    yield "pre_mlp_layernorm.weight", _on_device(own["post_attention_layernorm.weight"])
    yield from _with_prefix("mlp.shared_experts", _mlp(_without_prefix(own, "mlp.shared_expert"), "tensor_model"))
    count = EXPERTS // layout.world_size("expert_model")
    for local in range(count):
        expert = _without_prefix(own, f"mlp.experts.{layout.rank('expert_model') * count + local}")
        for name, tensor in _mlp(expert, "expert_tensor"):
            tensor.partition_dim = 0  # as the grouped GEMM marks both matrices, whichever way they are split
            yield f"mlp.experts.{name}{local}", tensor


def _mlp(own: Tensors, axis: str) -> Iterator[Named]:
    gate, up = (_part(own[f"{half}_proj.weight"], 0, axis) for half in ("gate", "up"))
    yield "linear_fc1.weight", _on_device(torch.cat([gate, up]), dim=0, stride=2)
    yield "linear_fc2.weight", _on_device(_part(own["down_proj.weight"], 1, axis), dim=1)


def _fused_qkv(own: Tensors) -> torch.Tensor:
    """For each group of heads: its queries, their gates, its key and its value."""
    heads = own["self_attn.q_proj.weight"].view(GROUPS, -1, 2, HEAD, HIDDEN)
    key, value = (own[f"self_attn.{name}_proj.weight"].view(GROUPS, 1, HEAD, HIDDEN) for name in "kv")
    return torch.cat([heads[:, :, 0], heads[:, :, 1], key, value], dim=1).view(-1, HIDDEN)


def _padded(table: torch.Tensor) -> torch.Tensor:
    return torch.cat([table, table.new_ones(_PADDING_ROWS, HIDDEN)])


def _part(tensor: torch.Tensor, dim: int, axis: str) -> torch.Tensor:
    return tensor.chunk(layout.world_size(axis), dim)[layout.rank(axis)]


def _split(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    return _on_device(_part(tensor, dim, "tensor_model"), dim)


def _on_device(tensor: torch.Tensor, dim: int = -1, stride: int = 1) -> torch.Tensor:
    held = tensor.contiguous().to("npu")
    held.tensor_model_parallel, held.partition_dim, held.partition_stride = dim >= 0, dim, stride
    return held


def _without_prefix(tensors: Tensors, prefix: str) -> Tensors:
    return {name[len(prefix) + 1 :]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}.")}


def _with_prefix(prefix: str, named: Iterator[Named]) -> Iterator[Named]:
    return ((f"{prefix}.{name}", tensor) for name, tensor in named)

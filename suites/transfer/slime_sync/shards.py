"""A trainer rank's share of the weights, named and laid out as Megatron holds them. slime must undo all of this."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from suites.transfer.slime_sync import weights
from suites.transfer.slime_sync.jobs import TRAINERS
from suites.transfer.slime_sync.layout import layout
from suites.transfer.slime_sync.weights import EXPERTS, GROUPS, HEAD, HIDDEN, LAYERS, MTP, TEXT
from suites.transfer.tensors import Named

Tensors = dict[str, torch.Tensor]
_PADDING_ROWS = 7
_WHOLE = {
    "linear_attn.A_log": "self_attention.linear_attn.A_log",
    "self_attn.q_norm.weight": "self_attention.q_layernorm.weight",
    "self_attn.k_norm.weight": "self_attention.k_layernorm.weight",
    "mlp.gate.weight": "mlp.router.weight",
    "mlp.gate.e_score_correction_bias": "mlp.router.expert_bias",
    "mlp.shared_expert_gate.weight": "mlp.shared_experts.gate_weight",
}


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
        yield from _under(f"decoder.layers.{local}", _layer(_below(whole, f"{TEXT}.layers.{layer}")))
    if LAYERS - 1 in layers:
        yield "decoder.final_layernorm.weight", _held(whole[f"{TEXT}.norm.weight"])
        yield from _under("mtp.layers.0.transformer_layer", _layer(_below(whole, MTP)))
        yield "output_layer.weight", _split(_padded(whole["lm_head.weight"]), 0)


def _layer(own: Tensors) -> Iterator[Named]:
    yield from ((theirs, _held(own[name])) for name, theirs in _WHOLE.items() if name in own)
    if "self_attn.q_proj.weight" in own:
        yield "self_attention.linear_qkv.layer_norm_weight", _held(own["input_layernorm.weight"])
        yield "self_attention.linear_qkv.weight", _split(_fused_qkv(own), 0)
        yield "self_attention.linear_proj.weight", _split(own["self_attn.o_proj.weight"], 1)
    else:
        yield "self_attention.input_layernorm.weight", _held(own["input_layernorm.weight"])
        duplicated = _held(own["linear_attn.in_proj_qkv.weight"], dim=0)
        duplicated.parallel_mode = "duplicated"  # Transformer Engine's mark for a copy on each rank
        yield "self_attention.linear_attn.in_proj_qkv.weight", duplicated
    if "mlp.gate.weight" not in own:
        yield "mlp.linear_fc1.layer_norm_weight", _held(own["post_attention_layernorm.weight"])
        yield from _under("mlp", _mlp(_below(own, "mlp"), "tensor_model"))
        return
    yield "pre_mlp_layernorm.weight", _held(own["post_attention_layernorm.weight"])
    yield from _under("mlp.shared_experts", _mlp(_below(own, "mlp.shared_expert"), "tensor_model"))
    count = EXPERTS // layout.world_size("expert_model")
    for local in range(count):
        expert = _below(own, f"mlp.experts.{layout.rank('expert_model') * count + local}")
        for name, tensor in _mlp(expert, "expert_tensor"):
            tensor.partition_dim = 0  # as the grouped GEMM marks both matrices, whichever way they are split
            yield f"mlp.experts.{name}{local}", tensor


def _mlp(own: Tensors, axis: str) -> Iterator[Named]:
    gate, up = (_part(own[f"{half}_proj.weight"], 0, axis) for half in ("gate", "up"))
    yield "linear_fc1.weight", _held(torch.cat([gate, up]), dim=0, stride=2)
    yield "linear_fc2.weight", _held(_part(own["down_proj.weight"], 1, axis), dim=1)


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
    return _held(_part(tensor, dim, "tensor_model"), dim)


def _held(tensor: torch.Tensor, dim: int = -1, stride: int = 1) -> torch.Tensor:
    held = tensor.contiguous().to("npu")
    held.tensor_model_parallel, held.partition_dim, held.partition_stride = dim >= 0, dim, stride
    return held


def _below(tensors: Tensors, prefix: str) -> Tensors:
    return {name[len(prefix) + 1 :]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}.")}


def _under(prefix: str, named: Iterator[Named]) -> Iterator[Named]:
    return ((f"{prefix}.{name}", tensor) for name, tensor in named)

"""The names and shapes of the tensors in a published Qwen3.5 checkpoint, for any configuration.

Written out by hand because `save_pretrained` is a subject: some transformers releases save other names.

The names agree with the mappings of Megatron-Bridge and slime. They have not been compared with a published file.
"""

from typing import Any

Shapes = dict[str, tuple[int, ...]]


def published_shapes(config: dict[str, Any]) -> Shapes:
    text = config["text_config"]
    table = (text["vocab_size"], text["hidden_size"])
    language = {"embed_tokens.weight": table, "norm.weight": (text["hidden_size"],)}
    layers: Shapes = {}
    for index, kind in enumerate(text["layer_types"]):
        layers |= _under(f"layers.{index}", _layer(text, kind))
    head: Shapes = {} if config.get("tie_word_embeddings") else {"lm_head.weight": table}
    return (
        _under("model.language_model", language | layers)
        | _under("model.visual", _vision(config["vision_config"]))
        | head
    )


def mtp_shapes(config: dict[str, Any]) -> Shapes:
    """The head for multi-token prediction: one layer of full attention, fed with a hidden state and the next token."""
    text = config["text_config"]
    hidden = text["hidden_size"]
    norms: Shapes = {f"{name}.weight": (hidden,) for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")}
    layer = _layer(text, "full_attention")
    if "num_experts" in text:  # unlike the other layers' experts, these are not stacked
        del layer["mlp.experts.gate_up_proj"], layer["mlp.experts.down_proj"]
        for expert in range(text["num_experts"]):
            layer |= _under(f"mlp.experts.{expert}", _mlp(hidden, text["moe_intermediate_size"]))
    return _under("mtp", {"fc.weight": (hidden, 2 * hidden)} | norms | _under("layers.0", layer))


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _layer(text: dict[str, Any], kind: str) -> Shapes:
    hidden = text["hidden_size"]
    norms: Shapes = {"input_layernorm.weight": (hidden,), "post_attention_layernorm.weight": (hidden,)}
    mixer = _under("self_attn", _attention(text)) if kind == "full_attention" else _under("linear_attn", _delta(text))
    feed_forward = _experts(text) if "num_experts" in text else _mlp(hidden, text["intermediate_size"])
    return norms | mixer | _under("mlp", feed_forward)


def _attention(text: dict[str, Any]) -> Shapes:
    hidden, head = text["hidden_size"], text["head_dim"]
    queries, keys = text["num_attention_heads"] * head, text["num_key_value_heads"] * head
    return {
        "q_proj.weight": (2 * queries, hidden),  # the queries and their output gates
        "k_proj.weight": (keys, hidden),
        "v_proj.weight": (keys, hidden),
        "o_proj.weight": (hidden, queries),
        "q_norm.weight": (head,),
        "k_norm.weight": (head,),
    }


def _delta(text: dict[str, Any]) -> Shapes:
    hidden, heads = text["hidden_size"], text["linear_num_value_heads"]
    values = heads * text["linear_value_head_dim"]
    mixed = 2 * text["linear_num_key_heads"] * text["linear_key_head_dim"] + values
    return {
        "A_log": (heads,),
        "dt_bias": (heads,),
        "conv1d.weight": (mixed, 1, text["linear_conv_kernel_dim"]),
        "in_proj_qkv.weight": (mixed, hidden),
        "in_proj_z.weight": (values, hidden),
        "in_proj_a.weight": (heads, hidden),
        "in_proj_b.weight": (heads, hidden),
        "norm.weight": (text["linear_value_head_dim"],),
        "out_proj.weight": (hidden, values),
    }


def _mlp(hidden: int, inner: int) -> Shapes:
    return {"gate_proj.weight": (inner, hidden), "up_proj.weight": (inner, hidden), "down_proj.weight": (hidden, inner)}


def _experts(text: dict[str, Any]) -> Shapes:
    hidden, experts, inner = text["hidden_size"], text["num_experts"], text["moe_intermediate_size"]
    return {
        "gate.weight": (experts, hidden),
        "experts.gate_up_proj": (experts, 2 * inner, hidden),
        "experts.down_proj": (experts, hidden, inner),
        "shared_expert_gate.weight": (1, hidden),
        **_under("shared_expert", _mlp(hidden, text["shared_expert_intermediate_size"])),
    }


def _vision(vision: dict[str, Any]) -> Shapes:
    hidden, inner, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
    merged = hidden * vision["spatial_merge_size"] ** 2
    block: Shapes = {
        "norm1": (hidden,),
        "norm2": (hidden,),
        "attn.qkv": (3 * hidden, hidden),
        "attn.proj": (hidden, hidden),
        "mlp.linear_fc1": (inner, hidden),
        "mlp.linear_fc2": (hidden, inner),
    }
    biased: Shapes = {
        "patch_embed.proj": (hidden, vision["in_channels"], vision["temporal_patch_size"], patch, patch),
        "merger.norm": (hidden,),
        "merger.linear_fc1": (merged, merged),
        "merger.linear_fc2": (vision["out_hidden_size"], merged),
    }
    for index in range(vision["depth"]):
        biased |= _under(f"blocks.{index}", block)
    return {
        "pos_embed.weight": (vision["num_position_embeddings"], hidden),
        **{f"{name}.weight": shape for name, shape in biased.items()},
        **{f"{name}.bias": shape[:1] for name, shape in biased.items()},
    }

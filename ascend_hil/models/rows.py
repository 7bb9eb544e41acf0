"""How many rows a model's weights have, from its config.json alone. FSDP2 shards each weight by its rows."""

import math
from collections.abc import Iterable, Iterator

from ascend_hil.models.families import family_of
from ascend_hil.models.info import Config, ModelInfo, text_of, with_text
from ascend_hil.models.tensor_table import published_shapes


def leave_a_short_shard(rows: Iterable[int], ranks: int) -> bool:
    """Whether some rank gets fewer rows of a weight than the first, and yet some."""
    return any(each % math.ceil(each / ranks) for each in rows if each)


def rows_of(info: ModelInfo) -> frozenset[int] | None:
    """As transformers 5 holds the weights. None for a family without a row, or a config that leaves a size out."""
    family = family_of(info.config["model_type"])
    if not family.spelling or family.name != info.family:
        return None
    text = text_of(info.config)
    try:
        if family.has_tensor_table:
            shapes = published_shapes(with_text(info.config, {"layer_types": info.layer_types}))
            rows = [shape[0] for shape in shapes.values()]
        else:
            rows = [info.vocabulary, info.hidden, *_attention(info, text, family.norms_heads), *_mlps(info, text)]
            rows += _linear_attention(info, text) if info.linear_attention else ()
            rows += _vision(info.config["vision_config"]) if info.vision or family.processors else ()
    except (KeyError, TypeError):
        return None
    return frozenset(rows) if all(type(each) is int and 0 < each < 1 << 31 for each in rows) else None


def _attention(info: ModelInfo, text: Config, norms_heads: bool) -> Iterator[int]:
    if info.latent_attention:
        plain, rotary, latent = text["qk_nope_head_dim"], text["qk_rope_head_dim"], text["kv_lora_rank"]
        yield from (info.heads * (plain + rotary), info.heads * (plain + text["v_head_dim"]), latent, latent + rotary)
        yield from filter(None, [text["q_lora_rank"]])
        return
    head = text["head_dim"] if norms_heads else text.get("head_dim") or info.hidden // info.heads
    yield info.heads * head * (2 if info.linear_attention else 1)  # there the queries have output gates
    yield info.kv_heads * head
    if norms_heads:
        yield head


def _linear_attention(info: ModelInfo, text: Config) -> Iterator[int]:
    heads, width = info.linear_value_heads, text["linear_value_head_dim"]
    keys, values = info.linear_key_heads * text["linear_key_head_dim"], heads * width
    yield from (2 * keys + 2 * values, 2 * keys + values, 2 * heads, heads, width)


def _mlps(info: ModelInfo, text: Config) -> Iterator[int]:
    if not info.experts or info.dense_layers or text.get("mlp_only_layers") or text.get("decoder_sparse_step", 1) > 1:
        yield text["intermediate_size"]
    if info.experts:
        yield info.experts  # they are stacked
    if info.shared_experts:
        yield text.get("shared_expert_intermediate_size") or text["n_shared_experts"] * info.expert_size


def _vision(vision: Config) -> Iterator[int]:
    hidden = vision["hidden_size"]
    yield from (hidden, 3 * hidden, hidden * vision["spatial_merge_size"] ** 2)
    yield from (vision["intermediate_size"], vision["out_hidden_size"])
    yield from filter(None, [vision.get("num_position_embeddings")])

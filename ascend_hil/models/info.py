"""What the checks ask of a model, read from its config.json however its family spells it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ascend_hil.errors import HilError
from ascend_hil.models.families import family_of
from ascend_hil.text import count, one_line

Config = dict[str, Any]

EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
EXPERT_SIZES = ("moe_intermediate_size", "intermediate_size")
CHOSEN_EXPERTS = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "moe_k",
    "moe_topk",
    "top_k_experts",
)
WINDOWS = ("sliding_window", "sliding_window_size", "attention_chunk_size", "index_topk")
MTP_LAYERS = ("mtp_num_hidden_layers", "num_nextn_predict_layers")
NOISE = re.compile(r"\w*(?:dropout|pdrop|jitter_noise)\w*")
LINEAR, FULL = "linear_attention", "full_attention"

_OF_OTHER_HEADS = ("classifier", "summary")
_GENERATES = ("ForCausalLM", "ForConditionalGeneration", "ForImageTextToText", "LMHeadModel")
_OWN_CONFIG = "Use the model's own config.json."
# These limits are far above any model's sizes.
_MOST_LAYERS_OR_HEADS, _MOST_EXPERTS, _MOST_WIDTH, _MOST_TOKENS = 1 << 10, 1 << 14, 1 << 17, 1 << 26
_MOST_HEADS_PER_KEY = 128  # a toy keeps this ratio
_PICTURE_SIZES = ("patch_size", "temporal_patch_size", "spatial_merge_size")
_PICTURE_TOKENS = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")


@dataclass(frozen=True)
class ModelInfo:
    """A size is 0 where the model has no such part. Known defects name these fields as `shape.FIELD`."""

    name: str = field(compare=False)
    family: str
    layer_types: tuple[str, ...]
    hidden: int
    heads: int
    kv_heads: int
    linear_key_heads: int
    linear_value_heads: int
    vocabulary: int
    tied: bool
    experts: int
    experts_per_token: int
    expert_size: int
    shared_experts: bool
    softmax_router: bool  # in every layer, with no bias and no groups
    dense_layers: int  # before the first one with experts
    latent_attention: bool
    sparse_attention: bool  # an indexer chooses the tokens that each one attends to
    window: int  # the most tokens that some layer attends to
    scaled_rope: bool
    mtp: bool  # the checkpoint has a head for multi-token prediction
    vision: bool
    patch_size: int = field(compare=False)  # of a picture, in pixels
    has_windowed_vision: bool = field(compare=False)
    position_rows: int = field(compare=False)  # four with text, time, height and width
    takes_pictures: bool = field(compare=False)  # as a grid of patches, the only form that the checks make
    dropout: bool = field(compare=False)  # or other noise in training
    brings_code: bool = field(compare=False)
    config: Config = field(compare=False, repr=False)

    @property
    def layers(self) -> int:
        return len(self.layer_types)

    @property
    def linear_attention(self) -> bool:
        return LINEAR in self.layer_types

    @property
    def has_tensor_table(self) -> bool:
        return family_of(self.config["model_type"]).has_tensor_table

    @classmethod
    def of(cls, config: Config, name: str = "") -> Self:
        text, family = text_of(config), family_of(config["model_type"]).name
        vision = _section(config, "vision_config")
        rope = _section(text, "rope_parameters") or _section(text, "rope_scaling")
        heads = _size(text, ("num_attention_heads",), _MOST_LAYERS_OR_HEADS, required=True)
        kinds, experts = _layer_types(text), _size(text, EXPERTS, _MOST_EXPERTS)
        linear = [_size(text, (f"linear_num_{it}_heads",), _MOST_LAYERS_OR_HEADS) for it in ("key", "value")]
        kv_heads = _size(text, ("num_key_value_heads",), _MOST_LAYERS_OR_HEADS) or heads
        if heads > _MOST_HEADS_PER_KEY * kv_heads or linear[1] > _MOST_HEADS_PER_KEY * linear[0]:
            raise HilError(f"the model has more than {_MOST_HEADS_PER_KEY} heads for each key head", _OWN_CONFIG)
        has_window = text.get("use_sliding_window") is not False and ("layer_types" not in text or set(kinds) != {FULL})
        return cls(
            name or f"a {family} of {count(len(kinds), 'layer')}",
            family,
            kinds,
            hidden=_size(text, ("hidden_size",), _MOST_WIDTH, required=True),
            heads=heads,
            kv_heads=kv_heads,
            linear_key_heads=linear[0],
            linear_value_heads=linear[1],
            vocabulary=_size(text, ("vocab_size",), _MOST_TOKENS, required=True),
            tied=bool(config.get("tie_word_embeddings", text.get("tie_word_embeddings"))),
            experts=experts,
            experts_per_token=experts and _size(text, CHOSEN_EXPERTS, _MOST_EXPERTS),
            expert_size=experts and _size(text, EXPERT_SIZES, _MOST_WIDTH),
            shared_experts=bool(experts) and any(size for key, size in text.items() if "shared_expert" in key),
            softmax_router=bool(experts) and family_of(config["model_type"]).softmax_router,
            dense_layers=_size(text, ("first_k_dense_replace",), _MOST_LAYERS_OR_HEADS),
            latent_attention=bool(text.get("kv_lora_rank")),
            sparse_attention=bool(text.get("index_topk")),
            window=_size(text, WINDOWS if has_window else WINDOWS[-1:], _MOST_TOKENS),
            scaled_rope=rope.get("rope_type", rope.get("type")) not in (None, "default", "mrope"),
            mtp=any(map(text.get, MTP_LAYERS)),
            vision=bool(vision),
            patch_size=patch if type(patch := vision.get("patch_size")) is int else 0,
            has_windowed_vision="window_size" in vision,
            position_rows=4 if "mrope_section" in rope else 1,
            takes_pictures=all(
                type(it) is int for it in (*map(vision.get, _PICTURE_SIZES), *map(config.get, _PICTURE_TOKENS))
            ),
            dropout=any(it for key, it in text.items() if NOISE.fullmatch(key) and not key.startswith(_OF_OTHER_HEADS)),
            brings_code=bool(config.get("auto_map")),
            config=config,
        )


def text_of(config: Config) -> Config:
    return _section(config, "text_config") or config


def with_text(config: Config, changes: Config) -> Config:
    text = text_of(config) | changes
    return config | {"text_config": text} if _section(config, "text_config") else text


def require_trainable(config: Any, what: str, transformers: Path | None) -> None:
    """`config` is the content of a config.json. We run no code from a model's folder."""
    if not isinstance(config, dict) or not isinstance(kind := config.get("model_type"), str):
        raise HilError(f"the config.json of {what} has no model_type", _OWN_CONFIG)
    if config.get("quantization_config") or text_of(config).get("quantization_config"):
        raise HilError(f"{what} is quantised, and cannot be trained", "Name the bf16 checkpoint.")
    tables = list((transformers / "models" / "auto").glob("*.py")) if transformers else []
    if tables and not any(f'("{kind}", ' in file.read_text() for file in tables):
        if config.get("auto_map"):
            raise HilError(
                f"{what} needs remote code, which we never run", "Only a model that transformers has can be checked."
            )
        raise HilError(
            f"the installed transformers has no model of the type {one_line(repr(kind), 40)}",
            "Run this beside the transformers that the job uses.",
        )
    classes = config.get("architectures")
    if classes and not (isinstance(classes, list) and str(classes[0]).endswith(_GENERATES)):
        raise HilError(f"the architecture of {what} has no head that generates text", "Name a language model.")


def _section(config: Config, key: str) -> Config:
    return section if isinstance(section := config.get(key), dict) else {}


def _size(text: Config, keys: tuple[str, ...], most: int, required: bool = False) -> int:
    key = next((each for each in keys if text.get(each)), keys[0])
    value = text.get(key) or 0
    least = 1 if required else 0
    if type(value) is not int or not least <= value <= most:
        raise HilError(f"the model's config.json has no {key} from 1 to {most:,}", _OWN_CONFIG)
    return value


def _layer_types(text: Config) -> tuple[str, ...]:
    layers = _size(text, ("num_hidden_layers",), _MOST_LAYERS_OR_HEADS, required=True)
    if isinstance(listed := text.get("layer_types"), list) and len(listed) >= layers:
        return tuple(map(str, listed[:layers]))
    usual = 4 if "linear_num_key_heads" in text else 1
    interval = _size(text, ("full_attention_interval",), _MOST_LAYERS_OR_HEADS) or usual
    return tuple(LINEAR if (layer + 1) % interval else FULL for layer in range(layers))

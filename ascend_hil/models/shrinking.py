"""Shrinks a config.json by the names of its keys. It knows no family: a key that no rule names keeps its value."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, pairwise

from ascend_hil.errors import HilError
from ascend_hil.models.info import (
    CHOSEN_EXPERTS,
    EXPERT_SIZES,
    EXPERTS,
    MTP_LAYERS,
    NOISE,
    WINDOWS,
    Config,
    text_of,
    with_text,
)

VOCABULARY = 256
_NARROWEST_HEAD = 16
_PATCH = 4
_SOFT_CAP = 2.0  # a toy's logits are about 1, where a published cap would do nothing
SPECIAL_TOKENS = {"pad": 0, "bos": 1, "eos": 2, "image": 252, "video": 253, "vision_start": 254, "vision_end": 255}
_OTHER_SPECIAL_TOKEN = 251

_HEADS = re.compile(r"(?P<kind>\w*?)(?:num|n)_\w*heads")  # the kind is empty for attention's own
_HEAD_WIDTH = re.compile(r"\w*head_dim")
_STATE_HEAD_WIDTH = re.compile(r"\w+_d_head")
_WIDTH = re.compile(r"\w*(?:intermediate_size\w*|lora_rank|ffn_dim|ffn_hidden_size)")
_TOKEN = re.compile(r"(?P<name>\w+)_token_(?:id|index)")


class CannotShrink(HilError):
    def __init__(self, cause: str, remedy: str = "No check can take its place.") -> None:
        super().__init__(cause, remedy)


@dataclass(frozen=True)
class Scale:
    """What a launch needs of a toy."""

    hidden: int = 64  # at least
    real_heads: bool = False  # their published widths, as kernels need
    routed: bool = True  # False sends each token to every expert, for bf16
    experts: int = 4  # at least
    kv_heads: int = 2  # at least, unless the published model has fewer
    layers: int = 2  # a multiple of this, for pipeline stages
    window: int | None = 16  # tokens, which most sequences exceed. None keeps the published one
    dtype: str = "float32"
    expert_share: float = 0  # above 0, an expert's size over the hidden size, which decides whether a matrix is square
    uneven: bool = False  # MLPs and experts come in odd numbers of rows, which two or four ranks cannot share evenly


def narrowed(config: Config, scale: Scale) -> Config:
    """At its full depth. `config` is as transformers completes it, so that no default is left out."""
    text = _narrowed_text(text_of(config), scale)
    whole = _general(config, scale) | {"text_config": text} if config.get("text_config") else text
    if vision := config.get("vision_config"):
        whole["vision_config"] = _narrowed_vision(vision, text["hidden_size"], scale)
    return with_our_tokens(whole if scale.routed else with_all_experts_chosen(whole)) | {"dtype": scale.dtype}


def first_layers(config: Config, layers: int) -> Config:
    """A prefix needs no rule for keys such as `first_k_dense_replace`, and it suits real weights too."""
    lists = {key: values[:layers] for key, values in lists_by_layer(config).items()}
    return with_text(config, lists | {"num_hidden_layers": layers})


def lists_by_layer(config: Config) -> dict[str, list[object]]:
    text = text_of(config)
    return {key: it for key, it in text.items() if isinstance(it, list) and len(it) == text["num_hidden_layers"]}


def layers_for_every_kind(config: Config, tensors: Sequence[object]) -> int:
    """Layers are of one kind if their `tensors` are equal, and their entries in each of the config's lists."""
    kinds = list(zip(tensors, *lists_by_layer(config).values(), strict=True))
    return 1 + max(map(kinds.index, kinds))


def with_all_experts_chosen(config: Config) -> Config:
    """Rounding to bf16 flips some tokens' choice of experts, which would swamp every other error."""
    text = text_of(config)
    experts = next((text[key] for key in EXPERTS if text.get(key)), 0)
    groups = {"topk_group": text["n_group"]} if text.get("n_group") else {}
    return with_text(config, {key: experts for key in CHOSEN_EXPERTS if text.get(key)} | groups) if experts else config


def with_our_tokens(config: Config) -> Config:
    """The special tokens of the checks' own tokenizer."""
    changed: Config = {key: with_our_tokens(value) for key, value in config.items() if isinstance(value, dict)}
    for key, value in config.items():
        if (token := _TOKEN.fullmatch(key)) and value is not None:
            changed[key] = SPECIAL_TOKENS.get(token["name"], _OTHER_SPECIAL_TOKEN)
    return config | changed


def _general(config: Config, scale: Scale) -> Config:
    """transformers builds no head for multi-token prediction, so it cannot say which tensors one has."""
    small = dict(config)
    for key, value in config.items():
        if (NOISE.fullmatch(key) or key in MTP_LAYERS) and isinstance(value, int | float):
            small[key] = type(value)(0)
        elif key.startswith("vocab_size"):
            small[key] = VOCABULARY
        elif key.endswith("softcapping") and value:
            small[key] = _SOFT_CAP
        elif key in WINDOWS and value:
            small[key] = scale.window or value
    return small


def _narrowed_text(text: Config, scale: Scale) -> Config:
    heads, hidden = text["num_attention_heads"], text["hidden_size"]
    head = text.get("head_dim") or hidden // heads
    head_widths = _sizes(text, _HEAD_WIDTH)
    divisor = 1 if scale.real_heads else _common_divisor([head, *head_widths.values()], _rotated(text, head))
    fills = heads * head == hidden  # code may rely on it where it holds, and must not where it does not
    small: Config = _general(text, scale) | {key: width // divisor for key, width in head_widths.items()}
    small |= _head_counts(text, scale, math.ceil(scale.hidden / (head // divisor)) if fills else 0)
    joined = small["num_attention_heads"] * (head // divisor)
    if fills:
        small["hidden_size"] = joined
    else:
        small["hidden_size"] = scale.hidden * 3 // 2 if joined == scale.hidden else scale.hidden
    small |= _widths(text, small["hidden_size"]) | _experts(text, scale) | {"dtype": scale.dtype}
    small |= _state_space_sizes(text, small)
    if scale.uneven and type(small.get("intermediate_size")) is int:
        small["intermediate_size"] += 1
    if scale.expert_share:
        small[next(filter(text.get, EXPERT_SIZES))] = int(small["hidden_size"] * scale.expert_share)
    if sections := (text.get("rope_parameters") or {}).get("mrope_section"):
        small["rope_parameters"] = text["rope_parameters"] | {"mrope_section": _shares(sections, divisor)}
    rope = small.get("rope_parameters") or {}
    if factors := {key: rope[key][::divisor] for key in ("short_factor", "long_factor") if rope.get(key)}:
        small["rope_parameters"] = rope | factors
    return small


def _sizes(config: Config, keys: re.Pattern[str]) -> dict[str, int]:
    return {key: value for key, value in config.items() if keys.fullmatch(key) and type(value) is int and value > 0}


def _rotated(text: Config, head: int) -> int:
    """The part of a head that rotary embeddings turn, in pairs."""
    rope = text.get("rope_parameters") or {}
    return int(head * (rope.get("partial_rotary_factor") or text.get("partial_rotary_factor") or 1))


def _common_divisor(widths: list[int], rotated: int) -> int:
    """One for all, so that derived keys, such as the sum of a head's two parts, stay right."""
    divisors = (n for n in (2, 4, 8, 16) if rotated % (2 * n) == 0)
    fitting = (n for n in divisors if all(it % (2 * n) == 0 and it // n >= _NARROWEST_HEAD for it in widths))
    return max(fitting, default=1)


def _head_counts(text: Config, scale: Scale, least_heads: int) -> Config:
    """Each kind keeps the ratios among its counts, such as that of queries to keys."""
    kinds: dict[str, dict[str, int]] = defaultdict(dict)
    for key, heads in _sizes(text, _HEADS).items():
        kinds[_HEADS.sub(r"\g<kind>", key)][key] = heads
    small: Config = {}
    for kind, counts in kinds.items():
        unit = math.gcd(*counts.values())
        ratio = max(counts.values()) // unit
        wanted = max(scale.kv_heads, math.ceil(max(4, 0 if kind else least_heads) / ratio))
        small |= {key: heads // unit * min(unit, wanted) for key, heads in counts.items()}
    return small


def _state_space_sizes(text: Config, small: Config) -> Config:
    """Such a layer's heads fill its inner width, which is either a key or a multiple of the hidden size."""
    sizes: Config = {}
    for key, width in _sizes(text, _STATE_HEAD_WIDTH).items():
        kind = key.removesuffix("d_head")
        heads, few = text.get(f"{kind}n_heads", 0), small.get(f"{kind}n_heads", 0)
        if heads and text.get(f"{kind}d_ssm") == heads * width:
            sizes[f"{kind}d_ssm"] = few * width
        elif heads and text.get(f"{kind}expand", 0) * text["hidden_size"] == heads * width:
            sizes[key] = text[f"{kind}expand"] * small["hidden_size"] // few
    return sizes


def _widths(text: Config, hidden: int) -> Config:
    """Equal widths stay equal, and the others differ. Code that tells a matrix's layout by its shape depends on it."""
    published, widths = text["hidden_size"], _sizes(text, _WIDTH)
    small = {published: hidden, published / 2: hidden // 2}
    unused = (width for width in count(48, 16) if width not in (hidden, hidden // 2, hidden * 2))
    for width in sorted(set(widths.values()) - set(small)):
        small[width] = next(unused)
    return {key: small[width] for key, width in widths.items()}


def _experts(text: Config, scale: Scale) -> Config:
    """Where experts are chosen by groups, each group has more than the two that give it its score."""
    grouped = (text.get("n_group") or 1) > 1
    experts = scale.experts - 1 if scale.uneven else scale.experts
    if grouped:
        experts = max(scale.experts, 8)
    small = {key: experts for key in EXPERTS if text.get(key)}
    chosen = {key: min(text[key], 2) for key in CHOSEN_EXPERTS if text.get(key)}
    return small | chosen | ({"n_group": 2, "topk_group": 1} if grouped else {})


def _shares(parts: list[int], divisor: int) -> list[int]:
    ends = [math.ceil(sum(parts[:end]) / divisor) for end in range(len(parts) + 1)]
    return [after - before for before, after in pairwise(ends)]


def _narrowed_vision(vision: Config, text_hidden: int, scale: Scale) -> Config:
    """A list of indexes marks blocks of a second kind. Two of three blocks get the mark."""
    marked = {key: [1, 2] for key, value in vision.items() if key.endswith("_indexes") and value}
    depth, hidden = 3 if marked else 1, 128 if scale.real_heads else 32
    sizes = {
        **dict.fromkeys(("depth", "num_hidden_layers"), depth),
        **dict.fromkeys(("num_heads", "num_attention_heads"), 2),
        **dict.fromkeys(("patch_size", "spatial_patch_size"), _PATCH),
        "hidden_size": hidden,
        "intermediate_size": hidden * 3 // 2,
        "out_hidden_size": text_hidden,
        "num_position_embeddings": 16,
        "image_size": 4 * _PATCH,
        "window_size": 2 * _PATCH * vision.get("spatial_merge_size", 1),
    }
    return _general(vision, scale) | {key: size for key, size in sizes.items() if key in vision} | marked

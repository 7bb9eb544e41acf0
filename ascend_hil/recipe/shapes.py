"""The shape of the user's model, from its config.json or from the name of a published size."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.files import read_text
from ascend_hil.subjects.checkpoint import MODEL_TYPES
from ascend_hil.text import one_line


@dataclass(frozen=True)
class Shape:
    name: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    linear_key_heads: int
    linear_value_heads: int
    tied: bool = False
    experts: int = 0
    expert_size: int = 0
    mtp: bool = True  # the checkpoint has a head for multi-token prediction


# From torchtitan's model definitions, not from the published files. That the last one is untied is not confirmed.
PUBLISHED = {
    shape.name.removeprefix("Qwen3.5-"): shape
    for shape in (
        Shape("Qwen3.5-0.8B", 24, 1024, 8, 2, 16, 16, tied=True),
        Shape("Qwen3.5-2B", 24, 2048, 8, 2, 16, 16, tied=True),
        Shape("Qwen3.5-4B", 32, 2560, 16, 4, 16, 32, tied=True),
        Shape("Qwen3.5-9B", 32, 4096, 16, 4, 16, 32),
        Shape("Qwen3.5-27B", 64, 5120, 24, 4, 16, 48),
        Shape("Qwen3.5-35B-A3B", 40, 2048, 16, 2, 16, 32, experts=256, expert_size=512),
        Shape("Qwen3.5-122B-A10B", 48, 3072, 32, 2, 16, 64, experts=256, expert_size=1024),
    )
}
_NAME = re.compile(r"(?:.*/)?(?:qwen3[._]5[-_])?([\d.]+b(?:-a\d+b)?)(?:-base|-instruct)?/?", re.IGNORECASE)
_SIZES = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
_LINEAR_HEADS = ("linear_num_key_heads", "linear_num_value_heads")
_ONLY_QWEN3_5 = "Only Qwen3.5 has an oracle. To check the options on a Qwen3.5 model, add --like with its size."


def published(name: str) -> Shape:
    if shape := _named(name):
        return shape
    raise HilError(f"--like {one_line(name, 80)} is no size of Qwen3.5 that we know", f"Use {', '.join(PUBLISHED)}.")


def shape_at(path: str) -> Shape:
    file = Path(path).expanduser() / "config.json"
    if not file.is_file():
        guess = _named(path) if re.search(r"qwen3[._]5", path, re.IGNORECASE) else None
        size = guess.name if guess else f"SIZE, one of {', '.join(PUBLISHED)}"
        raise HilError(f"the model {one_line(path, 200)} has no config.json here", f"Add --like {size}.")
    try:
        config = json.loads(read_text(file, "model's config"))
    except (ValueError, RecursionError) as error:
        raise HilError(f"{file} is not valid JSON: {error}", "Copy it again, or use --like.") from None
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind not in MODEL_TYPES:
        raise HilError(f"{path} is of another architecture: its model_type is {one_line(repr(kind))}", _ONLY_QWEN3_5)
    if config.get("quantization_config"):
        raise HilError(f"{path} is quantised, and cannot be trained", "Name the bf16 checkpoint.")
    return shape_of(config, file)


def _named(name: str) -> Shape | None:
    size = (match := _NAME.fullmatch(name.strip())) and match[1].upper()
    return next((shape for key, shape in PUBLISHED.items() if size in (key, key.partition("-")[0])), None)


def shape_of(config: dict[str, Any], file: Path) -> Shape:
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else {}

    def size(key: str) -> int:
        if type(text.get(key)) is not int or text[key] < 1:
            raise HilError(f"{file} gives no text_config.{key}", "Use the model's own config.json.")
        return int(text[key])

    layers, hidden, heads, kv_heads, key_heads, value_heads = map(size, (*_SIZES, *_LINEAR_HEADS))
    experts, expert_size = (
        map(size, ("num_experts", "moe_intermediate_size")) if "moe" in config["model_type"] else (0, 0)
    )
    tied = bool(config.get("tie_word_embeddings", text.get("tie_word_embeddings")))
    sizes = layers, hidden, heads, kv_heads, key_heads, value_heads
    return Shape(file.parent.name, *sizes, tied, experts, expert_size, bool(text.get("mtp_num_hidden_layers")))

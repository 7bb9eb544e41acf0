"""A tokenizer with a token for each character, and the files of an image processor."""

import json
from pathlib import Path
from typing import Any

from ascend_hil.models.families import family_of
from ascend_hil.models.info import ModelInfo

SIZE = 256
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_UNPRINTABLE = (*range(33), *range(127, 161), 173)
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}"
    "{% else %}{% for part in message.content %}{{ part.text }}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write(folder: Path, config: dict[str, Any]) -> None:
    names = {"eos_token": "<|im_end|>", "pad_token": "<pad>", "unk_token": None, "chat_template": _TEMPLATE}
    files = {
        "tokenizer.json": _characters(config),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **names},
        **(_processors(config) if ModelInfo.of(config).takes_pictures else {}),
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def pixels_of_a_token(vision: dict[str, Any]) -> int:
    """On each side."""
    return int(vision["patch_size"] * vision["spatial_merge_size"])


def _processors(config: dict[str, Any]) -> dict[str, Any]:
    vision = config["vision_config"]
    area = pixels_of_a_token(vision) ** 2
    pictures = {
        "patch_size": vision["patch_size"],
        "temporal_patch_size": vision["temporal_patch_size"],
        "merge_size": vision["spatial_merge_size"],
        "size": {"shortest_edge": area, "longest_edge": 16 * area},  # in pixels
    }
    classes = zip(
        ("image_processor_type", "video_processor_type"), family_of(config["model_type"]).processors, strict=False
    )
    return dict.fromkeys(("preprocessor_config.json", "video_preprocessor_config.json"), pictures | dict(classes))


def _characters(config: dict[str, Any]) -> dict[str, Any]:
    special = {0: "<pad>", 1: "<|im_start|>", 2: "<|im_end|>"}
    if ModelInfo.of(config).takes_pictures:
        special |= {config[f"{kind}_token_id"]: f"<|{kind}_pad|>" for kind in ("image", "video")}
        special |= {config[f"vision_{end}_token_id"]: f"<|vision_{end}|>" for end in ("start", "end")}
    flags = {"special": True} | dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    # For some types, such as qwen2, transformers ignores the class that the files name, and reads them as byte-level.
    in_bytes = not ModelInfo.of(config).has_tensor_table
    vocabulary = {special.get(n, _in_bytes(chr(n)) if in_bytes else chr(n)): n for n in range(SIZE)}
    return {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": text, **flags} for number, text in special.items()],
        **({"pre_tokenizer": _BYTE_LEVEL, "decoder": _BYTE_LEVEL} if in_bytes else {"decoder": {"type": "Fuse"}}),
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def _in_bytes(character: str) -> str:
    """As GPT-2 spells bytes. Every token decodes to its character, and only ASCII can be encoded."""
    return "".join(chr(256 + _UNPRINTABLE.index(each) if each in _UNPRINTABLE else each) for each in character.encode())

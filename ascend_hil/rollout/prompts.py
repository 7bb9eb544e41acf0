"""What an engine is asked after each update, and what it reports."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ascend_hil.integrity import Fingerprint
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.tiny import seeded

NEW_TOKENS = 4
CACHE_BLOCK = 256  # vllm-ascend makes a block of keys as large as a linear layer's state
_IMAGE_SIZE = (24, 40)  # pixels


@dataclass(frozen=True)
class Prompt:
    name: str
    tokens: tuple[int, ...]
    scored: bool = True  # whether its own tokens get log-probs. Such a request never reads the prefix cache
    has_image: bool = False

    @property
    def image(self) -> np.ndarray:
        return seeded("image").randint(0, 256, (*_IMAGE_SIZE, 3)).astype(np.uint8)


@dataclass(frozen=True)
class VllmAnswer:
    prompt: Prompt
    tokens: tuple[int, ...]  # the new ones
    prompt_log_probs: tuple[float, ...]  # of each token but the first
    log_probs: tuple[float, ...]
    cached_tokens: int | None


@dataclass(frozen=True)
class EngineState:
    tensors: list[list[Fingerprint]]  # of each of the engine's ranks
    answers: list[VllmAnswer]
    slept: bool  # whether the last call to sleep took effect


def prompts_for(config: dict[str, Any]) -> list[Prompt]:
    """The long one goes first, when only an earlier update can have cached it, and then again."""
    long = _text(CACHE_BLOCK + 7)
    cached = [Prompt("long", long, scored=False), Prompt("long, again", long, scored=False)]
    if not ModelInfo.of(config).takes_pictures:
        return [*cached, Prompt("text", _text(71))]
    vision = config["vision_config"]
    cells = np.prod(_IMAGE_SIZE) // (vision["patch_size"] * vision["spatial_merge_size"]) ** 2
    image = (config["vision_start_token_id"], *[config["image_token_id"]] * cells, config["vision_end_token_id"])
    return [
        *cached,
        Prompt("image and text", (*_text(3), *image, *_text(51)), has_image=True),  # past the delta rule's chunk of 64
    ]


def _text(length: int) -> tuple[int, ...]:
    return tuple(seeded(f"prompt of {length}").randint(3, 250, length).tolist())

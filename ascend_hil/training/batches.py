"""The sequences of each training step, made from a seed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ascend_hil.models.info import ModelInfo, text_of
from ascend_hil.models.tiny import seeded
from ascend_hil.training.spec import Ppo, TrainingSpec

_FIRST_TOKEN = 3  # after padding, start and end
_IMAGE_GRIDS = ((1, 6, 10), (1, 8, 6))  # frames, rows and columns of patches; none is the embedding table's own size
_VIDEO_GRIDS = ((2, 6, 4), (2, 2, 6))
_ROOM_FOR_A_PICTURE = 40
_PICTURE_START = 3


@dataclass(frozen=True)
class Sample:
    tokens: np.ndarray
    positions: np.ndarray  # four rows: text, time, height and width. A model without vision has only the first
    prompt_length: int
    temperature: float
    picture: dict[str, np.ndarray]  # under the names of the model's arguments
    # The rest have a value for each token of the response.
    counted: np.ndarray  # 0 where the loss skips a token, as it does a tool's output
    advantages: np.ndarray
    # The old and the reference policy are set relative to the policy's own log-probs, whatever the model.
    log_ratio_to_old: np.ndarray
    log_ratio_to_reference: np.ndarray
    importance: np.ndarray
    routes: np.ndarray | None = None  # the experts of each token in each layer, where they are replayed


def batch(spec: TrainingSpec, step: int) -> list[Sample]:
    """Each step has new tokens and its lengths in a new order, so that anything kept from the last one shows."""
    lengths = np.roll(spec.lengths, 3 * step)
    return [_sample(spec, step, index, int(length)) for index, length in enumerate(lengths)]


def _sample(spec: TrainingSpec, step: int, index: int, length: int) -> Sample:
    random, config = seeded(f"step {step}, sequence {index}", spec.seed), spec.model.config
    tokens = random.randint(_FIRST_TOKEN, _first_special_token(config), length).astype(np.int64)
    positions = np.tile(np.arange(length, dtype=np.int64), (4, 1))
    prompt_length, picture = max(1, length // 3), {}
    if spec.pictures and length >= _ROOM_FOR_A_PICTURE:
        kind, grids = ("video", _VIDEO_GRIDS) if step % 2 else ("image", _IMAGE_GRIDS)
        grid = grids[length % 2]
        prompt_length = max(prompt_length, _place_picture(config, kind, grid, tokens, positions) + 2)
        picture = _pixels(config["vision_config"], kind, grid, random)
    if index in spec.empty_responses:
        prompt_length = length
    response = length - prompt_length
    counted = np.ones(response, np.int64)
    counted[response // 2 : response // 2 + response // 5] = 0
    return Sample(
        tokens,
        positions if spec.model.info.position_rows > 1 else positions[0],
        prompt_length,
        spec.temperatures[index % len(spec.temperatures)],
        picture,
        counted,
        advantages=random.normal(0.2, 1, response).astype(np.float32),
        log_ratio_to_old=np.log(random.choice((spec.ppo or Ppo()).ratios, response)).astype(np.float32),
        log_ratio_to_reference=random.normal(0, 0.5, response).astype(np.float32),
        importance=random.uniform(0.5, 1.5, response).astype(np.float32),
        routes=_routes(spec.model.info, length, random) if spec.router and spec.router.replayed else None,
    )


def _routes(info: ModelInfo, length: int, random: np.random.RandomState) -> np.ndarray:
    shuffled = random.rand(length, info.layers, info.experts).argsort()
    return shuffled[..., : info.experts_per_token].astype(np.int16)


def _first_special_token(config: dict[str, Any]) -> int:
    special = [value for key, value in config.items() if key.startswith(("image_token", "video_token", "vision_start"))]
    return int(min([text_of(config)["vocab_size"], *special]))


def _place_picture(
    config: dict[str, Any], kind: str, grid: tuple[int, int, int], tokens: np.ndarray, positions: np.ndarray
) -> int:
    """Put the picture's tokens and their three-dimensional positions into a sequence, and return where they end."""
    merge = config["vision_config"]["spatial_merge_size"]
    cells = np.indices((grid[0], grid[1] // merge, grid[2] // merge)).reshape(3, -1)
    end = _PICTURE_START + cells.shape[1]
    tokens[_PICTURE_START - 1], tokens[end] = config["vision_start_token_id"], config["vision_end_token_id"]
    tokens[_PICTURE_START:end] = config[f"{kind}_token_id"]
    positions[1:, _PICTURE_START:end] = _PICTURE_START + cells
    positions[1:, end:] = _PICTURE_START + cells.max() + 1 + np.arange(len(tokens) - end)
    return end


def _pixels(
    vision: dict[str, Any], kind: str, grid: tuple[int, int, int], random: np.random.RandomState
) -> dict[str, np.ndarray]:
    patch = vision.get("in_channels", 3) * vision["temporal_patch_size"] * vision["patch_size"] ** 2
    pixels = random.normal(size=(np.prod(grid), patch)).astype(np.float32)
    name = "pixel_values_videos" if kind == "video" else "pixel_values"
    return {name: pixels, f"{kind}_grid_thw": np.array([grid], np.int64)}

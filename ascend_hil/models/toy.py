"""Any model that transformers knows, at toy size. Any process writes the same checkpoint from it, with numpy alone."""

import json
import math
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ascend_hil.models.checkpoint import Checkpoint
from ascend_hil.models.info import Config, ModelInfo
from ascend_hil.models.tensor_table import Shapes
from ascend_hil.models.tiny import TinyModel, seeded


class Stored(NamedTuple):
    """A tensor as a checkpoint's files have it, and how its values are drawn."""

    name: str
    shape: tuple[int, ...]
    mean: float
    spread: float


@dataclass(frozen=True)
class Toy:
    name: str
    config_json: str
    stored: tuple[Stored, ...]
    shapes: Shapes = field(repr=False, compare=False)  # of the weights, as transformers holds them
    seed: int = 0

    @property
    def config(self) -> Config:
        return dict(json.loads(self.config_json))

    @property
    def info(self) -> ModelInfo:
        return ModelInfo.of(self.config)

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def weights(self, seed: int) -> dict[str, np.ndarray]:
        return {
            it.name: seeded(it.name, seed).normal(it.mean, it.spread, it.shape).astype(np.float32) for it in self.stored
        }

    def folder(self, scratch: Path) -> Path:
        from safetensors.numpy import save_file

        folder = Path(tempfile.mkdtemp(prefix="model-", dir=scratch))
        (folder / "config.json").write_text(self.config_json)
        save_file(self.weights(self.seed), folder / "model.safetensors", {"format": "pt"})
        return folder


Model = TinyModel | Toy | Checkpoint

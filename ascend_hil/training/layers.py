"""The parts of a model that a failure can name, numbered in forward order."""

import re
from dataclasses import dataclass

from ascend_hil.models.info import ModelInfo

VISION, EMBEDDING = -1, 0  # then two for each decoder layer, the final norm, the head and the MTP head
_IN_A_LAYER = re.compile(r"model\.layers\.(\d+)\.(\w+)")


@dataclass(frozen=True)
class Parts:
    """A part of a decoder layer includes the norm before it, and the residual sum after it."""

    info: ModelInfo

    @property
    def final_norm(self) -> int:
        return 2 * self.info.layers + 1

    @property
    def head(self) -> int:
        return self.final_norm + 1

    def name(self, part: int) -> str:
        names = ["vision tower", "embedding"]
        for index, kind in enumerate(self.info.layer_types):
            names.append(f"layer {index} {'linear attention' if kind == 'linear_attention' else 'attention'}")
            names.append(
                f"layer {index} {'experts' if self.info.experts and index >= self.info.dense_layers else 'MLP'}"
            )
        return [*names, "final norm", "head or loss", "MTP head"][part - VISION]

    def owner(self, tensor: str) -> int:
        """Of a weight, by its transformers name."""
        if layer := _IN_A_LAYER.search(tensor):
            return 2 * int(layer[1]) + (2 if layer[2] in ("post_attention_layernorm", "mlp") else 1)
        starts = {
            "model.visual.": VISION,
            "model.language_model.embed_tokens.": EMBEDDING,
            "model.embed_tokens.": EMBEDDING,
            "model.language_model.norm.": self.final_norm,
            "model.norm.": self.final_norm,
            "mtp.": self.head + 1,
        }
        return next((part for start, part in starts.items() if tensor.startswith(start)), self.head)

"""Tiny Qwen3.5 models. Any process writes the same checkpoint from the description, with numpy alone."""

import json
import math
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ascend_hil.subjects.checkpoint import Checkpoint
from suites.training.layout import Shapes, published_shapes

_HIDDEN = 64
_VISION = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_heads": 2,
    "out_hidden_size": _HIDDEN,
    "in_channels": 3,
    "patch_size": 4,
    "temporal_patch_size": 2,
    "spatial_merge_size": 2,
    "num_position_embeddings": 16,
    "deepstack_visual_indexes": [],  # the pinned Megatron-Bridge reads it
}
_TEXT = {
    "vocab_size": 256,
    "hidden_size": _HIDDEN,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-6,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "dtype": "float32",
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
_SPECIAL_TOKENS = {
    "image_token_id": 252,
    "video_token_id": 253,
    "vision_start_token_id": 254,
    "vision_end_token_id": 255,
}

# The mean and spread of the weights whose name ends so. The stock values hide faults: norms of all 0 or 1 look alike,
# and the recurrent state is forgotten within a token or two.
_WEIGHTS = {
    "A_log": (-3.0, 0.3),
    "linear_attn.norm.weight": (1.0, 0.1),
    "embed_tokens.weight": (0.0, 0.05),  # as small as real ones, so that a norm's epsilon matters
    "lm_head.weight": (0.0, 0.05),
    "language_model.norm.weight": (2.0, 0.1),  # spreads the logits
    "norm1.weight": (1.0, 0.1),
    "norm2.weight": (1.0, 0.1),
    "merger.norm.weight": (1.0, 0.1),
    "patch_embed.proj.weight": (0.0, 0.1),
}


@dataclass(frozen=True)
class Tiny:
    """The published structure at toy size: a vision tower, and linear layers with a full-attention one at intervals."""

    experts: int = 0  # 0 for a dense model
    experts_per_token: int = 2
    tied: bool = False
    layers: int = 4
    attention_interval: int = 4
    linear_head: int = 16  # the width of a linear layer's heads
    seed: int = 0

    @property
    def name(self) -> str:
        kind = f"MoE (top {self.experts_per_token} of {self.experts})" if self.experts else "dense"
        return f"tiny {kind}, {self.layers} layers"

    @property
    def config(self) -> dict[str, Any]:
        model_type, stem = ("qwen3_5_moe", "Qwen3_5Moe") if self.experts else ("qwen3_5", "Qwen3_5")
        full = [(layer + 1) % self.attention_interval == 0 for layer in range(self.layers)]
        text = {
            "model_type": f"{model_type}_text",
            "num_hidden_layers": self.layers,
            "full_attention_interval": self.attention_interval,
            "layer_types": ["full_attention" if is_full else "linear_attention" for is_full in full],
            "linear_key_head_dim": self.linear_head,
            "linear_value_head_dim": self.linear_head,
            "tie_word_embeddings": self.tied,
        }
        return {
            "architectures": [f"{stem}ForConditionalGeneration"],
            "model_type": model_type,
            "dtype": "float32",
            "tie_word_embeddings": self.tied,
            "text_config": _TEXT | text | self._feed_forward,
            "vision_config": _VISION,
            **_SPECIAL_TOKENS,
        }

    @property
    def _feed_forward(self) -> dict[str, int]:
        if not self.experts:
            return {"intermediate_size": 96}
        sizes = {"moe_intermediate_size": 48, "shared_expert_intermediate_size": 80}
        return {"num_experts": self.experts, "num_experts_per_tok": self.experts_per_token, **sizes}

    @property
    def shapes(self) -> Shapes:
        return published_shapes(self.config)

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def folder(self, scratch: Path) -> Path:
        """Write the checkpoint into a new folder under `scratch`, so that ranks need share nothing."""
        from safetensors.numpy import save_file

        folder = Path(tempfile.mkdtemp(prefix="model-", dir=scratch))
        (folder / "config.json").write_text(json.dumps(self.config, indent=2))
        weights = {name: seeded_weight(name, shape, self.seed) for name, shape in self.shapes.items()}
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        return folder


Model = Tiny | Checkpoint

DENSE = Tiny(tied=True)
MOE = Tiny(experts=4)
# Rounding to bf16 flips some tokens' choice of experts, which would swamp every other error. Here there is no choice.
MOE_UNROUTED = Tiny(experts=4, experts_per_token=4)
REAL_LINEAR_HEAD = 128  # in every published size. MindSpeed's kernels work in tiles of 64 and 128


def seeded(label: str, seed: int = 0) -> np.random.RandomState:
    """numpy promises that this generator's stream never changes."""
    return np.random.RandomState(zlib.crc32(label.encode(), seed))


def seeded_weight(name: str, shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    usual = (0.0, shape[-1] ** -0.5 if len(shape) > 1 else 0.1)
    mean, spread = next((values for ending, values in _WEIGHTS.items() if name.endswith(ending)), usual)
    return seeded(name, seed).normal(mean, spread, shape).astype(np.float32)


def seeded_adapter(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A LoRA matrix as if after some training. A new B is zero, which leaves A without a gradient."""
    return seeded_weight(name, shape) * np.float32(0.1 if "lora_B" in name else 1)

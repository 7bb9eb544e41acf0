"""Tiny Qwen3.5 models. Any process writes the same checkpoint from the description, with numpy alone."""

import json
import math
import tempfile
import zlib
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from ascend_hil.models.info import ModelInfo
from ascend_hil.models.tensor_table import Shapes, mtp_shapes, published_shapes

_HIDDEN = 64
_VISION = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 48,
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
    "head_dim": 32,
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
# No value is a default of transformers, or follows from config.json.
GENERATION_CONFIG = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "eos_token_id": [2, 0]}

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
class TinyModel:
    """The published structure at toy size: a vision tower, and linear layers with a full-attention one at intervals."""

    experts: int = 0  # 0 for a dense model
    experts_per_token: int = 2
    tied: bool = False
    layers: int = 4
    attention_interval: int = 4
    linear_head: int = 16  # the width of a linear layer's heads
    seed: int = 0
    kv_heads: int = 2
    linear_key_heads: int = 2
    mtp: bool = False  # a head for multi-token prediction, which transformers does not load
    files: int = 1  # more than one get an index and a generation config, as a published checkpoint has
    value_heads_per_key: int = 2  # in a linear layer
    expert_size: int = 48
    uneven: bool = False  # the vision MLP has an odd width, so that two or four ranks cannot share its rows evenly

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
            "num_key_value_heads": self.kv_heads,
            "linear_num_key_heads": self.linear_key_heads,
            "linear_num_value_heads": self.value_heads_per_key * self.linear_key_heads,
            "linear_key_head_dim": self.linear_head,
            "linear_value_head_dim": self.linear_head,
            "tie_word_embeddings": self.tied,
            **({"mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": False} if self.mtp else {}),
        }
        vision = {
            "num_heads": max(2, self.linear_key_heads),  # TP divides both
            **({"intermediate_size": 49} if self.uneven else {}),
        }
        return {
            "architectures": [f"{stem}ForConditionalGeneration"],
            "model_type": model_type,
            "dtype": "float32",
            "tie_word_embeddings": self.tied,
            "text_config": _TEXT | text | self._feed_forward,
            "vision_config": _VISION | vision,
            **_SPECIAL_TOKENS,
        }

    @property
    def info(self) -> ModelInfo:
        return ModelInfo.of(self.config)

    @property
    def _feed_forward(self) -> dict[str, int]:
        if not self.experts:
            return {"intermediate_size": 96}
        sizes = {"moe_intermediate_size": self.expert_size, "shared_expert_intermediate_size": 80}
        return {"num_experts": self.experts, "num_experts_per_tok": self.experts_per_token, **sizes}

    @property
    def shapes(self) -> Shapes:
        return published_shapes(self.config)

    @property
    def stored_shapes(self) -> Shapes:
        """Those of `shapes`, and the MTP head's."""
        return self.shapes | (mtp_shapes(self.config) if self.mtp else {})

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def folder(self, scratch: Path) -> Path:
        """Write the checkpoint into a new folder under `scratch`, so that ranks need share nothing."""
        from safetensors.numpy import save_file

        folder = Path(tempfile.mkdtemp(prefix="model-", dir=scratch))
        (folder / "config.json").write_text(json.dumps(self.config, indent=2))
        shapes = self.stored_shapes
        numbered = [f"model.safetensors-{number + 1:05}-of-{self.files:05}.safetensors" for number in range(self.files)]
        files = numbered if self.files > 1 else ["model.safetensors"]
        placed = dict(zip(shapes, cycle(files)))  # every file holds a part of each layer, and of the MTP head
        for file in files:
            weights = {name: seeded_weight(name, shapes[name], self.seed) for name in shapes if placed[name] == file}
            save_file(weights, folder / file, {"format": "pt"})
        if self.files > 1:
            index = {"metadata": {"total_size": 4 * sum(map(math.prod, shapes.values()))}, "weight_map": placed}
            (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
            (folder / "generation_config.json").write_text(json.dumps(GENERATION_CONFIG, indent=2))
        return folder


DENSE = TinyModel(tied=True)
MOE = TinyModel(experts=4)
# Rounding to bf16 flips some tokens' choice of experts, which would swamp every other error. Here there is no choice.
MOE_UNROUTED = TinyModel(experts=4, experts_per_token=4)
REAL_LINEAR_HEAD = 128  # in every published size. MindSpeed's kernels work in tiles of 64 and 128


def tokenizer_for(model: Path, scratch: Path) -> Path:
    """The folder of a checkpoint's tokenizer. The checks make their own tokens, so special ones alone will do."""
    if (model / "tokenizer_config.json").is_file():
        return model
    folder = Path(tempfile.mkdtemp(prefix="tokenizer-", dir=scratch))
    special = {"pad_token": "<pad>", "bos_token": "<start>", "eos_token": "<end>"}
    vocabulary = {token: number for number, token in enumerate(special.values())}
    words = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<pad>"}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": words}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", **special}))
    return folder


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

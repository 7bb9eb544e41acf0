"""The weights that a trainer sends: small Qwen3.5 models, in numbered versions, written with numpy alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from ascend_hil.models.shrinking import Scale
from ascend_hil.models.tensor_table import published_shapes
from ascend_hil.models.tiny import REAL_LINEAR_HEAD, TinyModel, seeded, seeded_weight
from ascend_hil.models.toy import Toy
from ascend_hil.rollout import tokenizer
from ascend_hil.training.spec import Lora

Weights = dict[str, np.ndarray]

HIDDEN = 1024  # the least that A3's fused dispatch takes
FOR_THE_KERNELS = Scale(hidden=HIDDEN, real_heads=True, routed=False, dtype="bfloat16")
LORA = Lora(rank=8, alpha=12)
ADAPTED = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "out_proj")
_HEADS = ("num_attention_heads", "num_key_value_heads", "linear_num_key_heads", "linear_num_value_heads")
_EMBEDDINGS = ("embed_tokens.weight", "lm_head.weight")


@dataclass(frozen=True)
class RolloutModel:
    """One linear and one full-attention layer. Their heads have the published widths, as the kernels need."""

    experts: int = 0  # each token goes to all of them: see MOE_UNROUTED
    expert_size: int = 64
    tied: bool = False
    padded: bool = True  # more rows than tokens, as in a published model. verl hides those from the rollout alone
    head_scale: int = 1  # times as many heads of each kind

    @property
    def config(self) -> dict[str, Any]:
        shape: dict[str, Any] = {"layers": 2, "attention_interval": 2, "linear_head": REAL_LINEAR_HEAD}
        config = TinyModel(experts=self.experts, experts_per_token=self.experts, tied=self.tied, **shape).config
        text = config["text_config"] | {
            "vocab_size": tokenizer.SIZE * (2 if self.padded else 1),
            "hidden_size": HIDDEN,
            "head_dim": 256,
            "rope_parameters": config["text_config"]["rope_parameters"] | {"mrope_section": [11, 11, 10]},
            "mamba_ssm_dtype": "float32",
            "dtype": "bfloat16",
        }
        text |= {name: text[name] * self.head_scale for name in _HEADS}
        experts = {"moe_intermediate_size": self.expert_size, "shared_expert_intermediate_size": 96}
        text |= experts if self.experts else {"intermediate_size": 128}
        vision = config["vision_config"] | {"hidden_size": 128, "intermediate_size": 96, "out_hidden_size": HIDDEN}
        return config | {"dtype": "bfloat16", "text_config": text, "vision_config": vision}


DENSE = RolloutModel(tied=True)
MOE = RolloutModel(experts=4)
# vllm-ascend's LoRA kernels refuse a layer with fewer outputs on a rank than the adapter's rank, and a linear layer's
# gates have one for each value head.
MANY_HEADS = RolloutModel(head_scale=2)
MANY_HEADS_ON_TWO_RANKS = RolloutModel(head_scale=4)
SQUARE_EXPERTS = RolloutModel(experts=2, expert_size=HIDDEN // 2)  # gate and up together are a square
SQUARE_DOWN = RolloutModel(experts=2, expert_size=HIDDEN)


@dataclass(frozen=True)
class PolicyVersion:
    """Every weight differs between two versions. With LoRA, only the adapter does."""

    model: RolloutModel | Toy
    version: int = 0
    lora: bool = False
    adapter: Lora = LORA

    def write_base(self, folder: Path) -> Path:
        return self._write(folder, self.base())

    def write_merged(self, folder: Path) -> Path:
        """With the adapter added in. The sum is exact in fp32, so any right merge rounds it to the same bf16."""
        weights, adapter = self.base(), self._adapter() if self.lora else {}
        scale = self.adapter.alpha / self.adapter.rank
        for name in weights:
            if (down := adapter.get(_adapter_name(name, "A"))) is not None:
                weights[name] = weights[name] + adapter[_adapter_name(name, "B")] @ down * scale
        return self._write(folder, weights)

    def write_adapter(self, folder: Path) -> Path:
        folder.mkdir(exist_ok=True)
        config: dict[str, Any] = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "target_modules": ADAPTED}
        config |= {"r": self.adapter.rank, "lora_alpha": self.adapter.alpha}
        (folder / "adapter_config.json").write_text(json.dumps(config))
        save_file(self._adapter(), folder / "adapter_model.safetensors")
        return folder

    def base(self) -> Weights:
        """In fp32, with values that bf16 holds. An engine may then keep a weight in either."""
        seed = 0 if self.lora else self.version
        if isinstance(self.model, Toy):
            return {name: _truncated_to_bf16(weight) for name, weight in self.model.weights(seed).items()}
        weights = {}
        for name, shape in published_shapes(self.model.config).items():
            weight = seeded_weight(name, shape, seed)
            weight = weight / 4 if name.endswith(_EMBEDDINGS) else weight  # logits as large as the narrow models have
            if name == "lm_head.weight":  # a rollout bans these two and a trainer does not, so they must be unlikely
                weight[[self.model.config[f"{kind}_token_id"] for kind in ("image", "video")]] = 0
            weights[name] = _truncated_to_bf16(weight)
        return weights

    def _adapter(self) -> Weights:
        adapter = {}
        shapes = self.model.shapes if isinstance(self.model, Toy) else published_shapes(self.model.config)
        for name, shape in shapes.items():
            if "visual" not in name and name.split(".")[-2] in ADAPTED:
                for half, size in {"A": (self.adapter.rank, shape[1]), "B": (shape[0], self.adapter.rank)}.items():
                    steps = seeded(_adapter_name(name, half), self.version).randint(-1, 2, size)
                    adapter[_adapter_name(name, half)] = steps.astype(np.float32) / 16
        return adapter

    def _write(self, folder: Path, weights: Weights) -> Path:
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.model.config, indent=2))
        (folder / "model.safetensors").unlink(missing_ok=True)  # a trainer may still have the old one mapped
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        tokenizer.write(folder, self.model.config)
        return folder


def _truncated_to_bf16(weight: np.ndarray) -> np.ndarray:
    return (weight.view(np.uint32) & 0xFFFF0000).view(np.float32)


def _adapter_name(name: str, half: str) -> str:
    return f"base_model.model.{name.removesuffix('.weight')}.lora_{half}.weight"

"""What transformers does with Qwen3.5 on its own: on the CPU, with neither verl nor torch_npu."""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import AttentionInterface, AutoModelForImageTextToText
from transformers.models.qwen3_5 import modeling_qwen3_5  # noqa: F401  (so that forks need not import it)

from ascend_hil.ranks import Rank
from suites.training.models import Tiny


def positions_that_attention_gets(rank: Rank, tiny: Tiny, lengths: tuple[int, ...]) -> list[Any]:
    """For one packed row, with four rows of positions as verl builds them: text, time, height and width."""
    seen = []

    def spy(module: Any, query: torch.Tensor, *args: Any, position_ids: Any = None, **kwargs: Any) -> tuple[Any, None]:
        seen.append(None if position_ids is None else position_ids.numpy())
        return query.transpose(1, 2), None

    AttentionInterface.register("spy", spy)
    model = _load(tiny.folder(rank.folder))
    model.config.text_config._attn_implementation = "spy"
    text = torch.cat([torch.arange(length) for length in lengths])[None]
    with torch.no_grad():
        model(input_ids=torch.full_like(text, 5), position_ids=torch.stack([text, *[text + 100] * 3]), use_cache=False)
    return seen


def saved_names(rank: Rank, tiny: Tiny) -> list[str]:
    """Saved as verl exports: trained weights, through a model that is built from the configuration."""
    trained = _load(tiny.folder(rank.folder))
    exporter = AutoModelForImageTextToText.from_config(trained.config)
    exporter.save_pretrained(rank.folder / "saved", state_dict=trained.state_dict())
    return sorted(safe_open(rank.folder / "saved" / "model.safetensors", "pt").keys())


def _load(folder: Path) -> Any:
    return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32, attn_implementation="sdpa")

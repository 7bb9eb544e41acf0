"""What transformers does with Qwen3.5 on its own: on the CPU, with neither verl nor torch_npu."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AttentionInterface, AutoModelForImageTextToText

from ascend_hil.checks import Rank
from ascend_hil.models.tiny import TinyModel
from ascend_hil.training.exports import without_nesting


def positions_that_attention_gets(rank: Rank, tiny: TinyModel, lengths: tuple[int, ...]) -> list[Any]:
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


def saved_tensors(rank: Rank, tiny: TinyModel) -> SimpleNamespace:
    """Saved as verl exports: trained weights, through a model that is built from the configuration."""
    trained = _load(tiny.folder(rank.folder))
    exporter = AutoModelForImageTextToText.from_config(trained.config)
    exporter.save_pretrained(rank.folder / "saved", state_dict=trained.state_dict())
    saved = load_file(rank.folder / "saved" / "model.safetensors")
    experts = {without_nesting(name): tensor for name, tensor in saved.items() if ".mlp.experts." in name}
    slices = dict(_one_for_each_expert(trained.state_dict()))
    exact = experts.keys() == slices.keys() and all(torch.equal(experts[name], slices[name]) for name in slices)
    return SimpleNamespace(names=sorted(saved), experts_are_exact_slices=exact)


def _one_for_each_expert(weights: dict[str, torch.Tensor]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, stacked in weights.items():
        prefix, _, kind = name.rpartition(".")
        parts = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}.get(kind, ())
        for expert, matrix in enumerate(stacked if parts else ()):
            for part, tensor in zip(parts, matrix.chunk(len(parts)), strict=True):
                yield f"{prefix}.{expert}.{part}.weight", tensor


def _load(folder: Path) -> Any:
    return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32, attn_implementation="sdpa")

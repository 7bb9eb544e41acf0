"""Plain transformers with the very error of a known defect, so that a check can tell that error from any other.

It runs where `plain` does, in a process of its own.
"""

from collections import deque
from pathlib import Path
from typing import Any, Literal

import torch
from transformers.models.qwen3_5 import modeling_qwen3_5
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe

from ascend_hil.ranks import Rank
from suites.training import plain
from suites.training.recipe import Recipe
from suites.training.trace import Trace


def train(rank: Rank, recipe: Recipe, package: Path, error: Literal["carried-state", "tanh-merger"]) -> Trace:
    {"carried-state": _carry_state_between_sequences, "tanh-merger": _use_tanh_in_the_merger}[error](recipe)
    return plain.train(rank, recipe, "fp32", package)


def _carry_state_between_sequences(recipe: Recipe) -> None:
    """Each linear-attention layer starts a sequence with the state in which it ended the last one."""
    states = deque([None] * recipe.model.config["text_config"]["layer_types"].count("linear_attention"))
    kernel = modeling_qwen3_5.torch_chunk_gated_delta_rule

    def carrying(*inputs: Any, **options: Any) -> tuple[torch.Tensor, None]:
        output, state = kernel(*inputs, **options | {"initial_state": states.popleft(), "output_final_state": True})
        states.append(state)
        return output, None

    for modeling in (modeling_qwen3_5, modeling_qwen3_5_moe):
        vars(modeling)["torch_chunk_gated_delta_rule"] = carrying


def _use_tanh_in_the_merger(recipe: Recipe) -> None:
    """The patch merger is Qwen3.5's only `nn.GELU`."""
    torch.nn.GELU.forward = lambda self, input: torch.nn.functional.gelu(input, approximate="tanh")  # type: ignore[method-assign]

"""Plain transformers with the very error of a known defect, so that a check can tell that error from any other.

It runs where `plain` does, in a process of its own.
"""

from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.models.qwen3_5 import modeling_qwen3_5
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe

from ascend_hil.ranks import Rank
from ascend_hil.training import reference_model
from ascend_hil.training.batches import Sample, batch
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace


def train(rank: Rank, spec: TrainingSpec, package: Path, error: str) -> Trace:
    {
        "carried-state": _carry_state_between_sequences,
        "tanh-merger": _use_tanh_in_the_merger,
        "cut-positions": _cut_positions_short,
        "routed-padding": _show_padding_to_the_router,
    }[error](spec)
    return reference_model.train(rank, spec, "fp32", package)


def _carry_state_between_sequences(spec: TrainingSpec) -> None:
    """Each linear-attention layer starts a sequence with the state in which it ended the last one."""
    states = deque([None] * spec.model.info.layer_types.count("linear_attention"))
    kernel = modeling_qwen3_5.torch_chunk_gated_delta_rule

    def carrying(*inputs: Any, **options: Any) -> tuple[torch.Tensor, None]:
        output, state = kernel(*inputs, **options | {"initial_state": states.popleft(), "output_final_state": True})
        states.append(state)
        return output, None

    for modeling in (modeling_qwen3_5, modeling_qwen3_5_moe):
        vars(modeling)["torch_chunk_gated_delta_rule"] = carrying


def _use_tanh_in_the_merger(spec: TrainingSpec) -> None:
    """The patch merger is Qwen3.5's only `nn.GELU`."""
    torch.nn.GELU.forward = lambda self, input: torch.nn.functional.gelu(input, approximate="tanh")  # type: ignore[method-assign]


def _show_padding_to_the_router(spec: TrainingSpec) -> None:
    """Each sequence is as long as the longest. The SFT loss skips the added tokens, and the router's losses do not."""

    def padded(sample: Sample) -> Sample:
        margin = 0, max(spec.lengths) - len(sample.tokens)
        tokens, counted = np.pad(sample.tokens, margin), np.pad(sample.counted, margin)
        return replace(sample, tokens=tokens, counted=counted, positions=np.tile(np.arange(len(tokens)), (4, 1)))

    vars(reference_model)["batch"] = lambda spec, step: [padded(sample) for sample in batch(spec, step)]


def _cut_positions_short(spec: TrainingSpec) -> None:
    """The n-th sequence of a micro-batch gets the n-th four rotary positions, and zeros after them."""

    def cut(number: int, sample: Sample) -> Sample:
        rotary = np.pad(sample.positions[1:, 4 * number : 4 * number + 4], [(0, 0), (0, len(sample.tokens) - 4)])
        return replace(sample, positions=np.concatenate([sample.positions[:1], rotary]))

    vars(reference_model)["batch"] = lambda spec, step: [cut(*each) for each in enumerate(batch(spec, step))]

"""Hooks that copy the hidden states between a model's layers, and their gradients. Only ranks import this.

They sit on the norms, which transformers and Megatron both have, and whose inputs are the residual stream.
"""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ascend_hil.models.tiny import seeded
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Activations, Pass

_WIDTH = 64  # of a tiny model; wider rows are projected to it
_DECODER = r"(?:^|\.)(?:(?:language_)?model\.|(?:language_model|module)\.decoder\.)"  # and not a vision tower's
_LAYER = re.compile(rf"{_DECODER}layers\.(\d+)$")
_FINAL_NORM = re.compile(rf"{_DECODER}(?:norm|final_layernorm)$")
_SECOND_NORMS = ("pre_mlp_layernorm", "pre_feedforward_layernorm", "post_attention_layernorm")  # the first one found


@dataclass
class _Copy:
    values: Tensor
    gradients: Tensor | None = None


@contextlib.contextmanager
def watched(model: nn.Module | list[nn.Module], spec: TrainingSpec, passes: list[Pass]) -> Iterator[None]:
    """Adds to `passes` what goes through a model, or through a rank's pipeline stages."""
    layers = spec.model.info.layers
    copies: dict[int, list[_Copy]] = defaultdict(list)

    def keep(part: int, hidden: Tensor) -> None:
        copies[part].append(copy := _Copy(_on_host(hidden)))
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: setattr(copy, "gradients", _on_host(gradient)))

    def keep_input(part: int, _: nn.Module, inputs: tuple[Any, ...]) -> None:
        keep(part, inputs[0])

    with contextlib.ExitStack() as hooks:
        for part, norm in _norms(model if isinstance(model, list) else [model], layers):
            hooks.enter_context(norm.register_forward_pre_hook(functools.partial(keep_input, part)))
            if part == 2 * layers:
                hooks.enter_context(norm.register_forward_hook(lambda *call: keep(2 * layers + 1, call[-1])))
        yield
    if hasattr(torch, "npu"):  # the reference has no device
        torch.npu.synchronize()
    passes.append({part: _joined(each) for part, each in copies.items()})


def _norms(stages: list[nn.Module], layers: int) -> Iterator[tuple[int, nn.Module]]:
    """Yields each norm with the part whose output it takes, as divergence.Parts numbers them."""
    for name, module in (each for stage in stages for each in stage.named_modules()):
        if layer := _LAYER.search(name := name.replace("_fsdp_wrapped_module.", "")):
            index = getattr(module, "layer_number", int(layer[1]) + 1) - 1  # Megatron's names restart in each stage
            for part, names in enumerate((("input_layernorm",), _SECOND_NORMS), start=2 * index):
                if found := [getattr(module, each) for each in names if hasattr(module, each)]:
                    yield part, found[0]
        elif _FINAL_NORM.search(name):
            yield 2 * layers, module


def _on_host(tensor: Tensor) -> Tensor:
    """It does not wait for the device, because that could hide a race between its streams."""
    return tensor.detach().to("cpu", non_blocking=True, copy=True)


def _joined(copies: list[_Copy]) -> Activations:
    """Recomputation calls a layer twice, and only one of the calls gets a gradient."""
    if trained := [(copy.values, copy.gradients) for copy in copies if copy.gradients is not None]:
        values, gradients = zip(*trained, strict=True)
        return Activations(_rows(list(values)), _rows(list(gradients)))
    return Activations(_rows([copy.values for copy in copies]))


def _rows(tensors: list[Tensor]) -> np.ndarray:
    rows = np.concatenate([tensor.float().numpy().reshape(-1, tensor.shape[-1]) for tensor in tensors])
    return rows if rows.shape[1] <= _WIDTH else rows @ _projection(rows.shape[1])


@functools.cache
def _projection(width: int) -> np.ndarray:
    """Random signs keep the ratio of two distances to about a tenth, and count every channel."""
    return seeded("projection").choice((-1, 1), (width, _WIDTH)).astype(np.float32)

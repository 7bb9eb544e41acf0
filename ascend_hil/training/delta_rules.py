"""The kernels that verl's packed path may meet in Qwen3.5's linear-attention layers.

verl picks a branch by the kernel's signature. With transformers 5.9 and 5.10 it picks a wrong one, and that open
defect would hide any other fault of packing. These wrappers keep transformers' arithmetic and reach the other branches.
"""

import functools
import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch.distributed.nn.functional import all_gather

Kernel = Callable[..., tuple[torch.Tensor, Any]]


def _per_sequence(kernel: Kernel) -> Kernel:
    """Without `**kwargs` in its signature, as in transformers 5.8 and earlier, verl splits a packed row."""
    rule: Any = functools.partial(kernel)
    named = [each for each in inspect.signature(kernel).parameters.values() if each.kind != each.VAR_KEYWORD]
    rule.__signature__ = inspect.Signature(named)
    return rule


def variable_length(kernel: Kernel) -> Kernel:
    """A kernel that honours the boundaries that verl hands it, as flash-linear-attention's does."""

    def rule(query: Any, key: Any, value: Any, g: Any, beta: Any, cu_seqlens: Any = None, **options: Any) -> Any:
        bounds = [0, query.shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
        options.pop("cu_seqlens_cpu", None)
        pieces = [[each[:, start:end] for each in (query, key, value, g, beta)] for start, end in pairwise(bounds)]
        return torch.cat([kernel(*piece, **options)[0] for piece in pieces], dim=1), None

    return rule


def _across_ranks(kernel: Kernel) -> Kernel:
    """Like flash-linear-attention's, it takes a row that Ulysses has cut. It gathers the row, and keeps its part."""

    def rule(query: Any, key: Any, value: Any, g: Any, beta: Any, cp_context: Any, **options: Any) -> Any:
        length = query.shape[1]
        starts = torch.zeros(1, length)
        starts[0, cp_context.cu_seqlens.tolist()[int(not cp_context.is_first_rank) : -1]] = 1
        parts = query, key, value, g, beta, starts.to(query.device)
        *row, starts = (torch.cat(all_gather(each.contiguous(), cp_context.group), dim=1) for each in parts)
        bounds = torch.tensor([*starts[0].nonzero().flatten().tolist(), starts.shape[1]])
        output, _ = variable_length(kernel)(*row, cu_seqlens=bounds, **options)
        return output.split(length, dim=1)[cp_context.group.rank()], None

    return rule


def install(model: torch.nn.Module, kind: str) -> None:
    wrap = {"per-sequence": _per_sequence, "variable-length": variable_length, "across-ranks": _across_ranks}[kind]
    for layer in model.modules():
        if "chunk_gated_delta_rule" in vars(layer):
            layer.chunk_gated_delta_rule = wrap(layer.chunk_gated_delta_rule)

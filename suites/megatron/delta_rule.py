"""The rank program that compares Megatron's delta rule with the paper's recurrence."""

import sys
from itertools import pairwise

import torch
from torch import Tensor

from ascend_hil.algorithm.operators import gated_delta_rule
from ascend_hil.checks import Rank
from ascend_hil.models.tiny import REAL_LINEAR_HEAD
from ascend_hil.training.setups import MegatronSetup
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.verl_steps import start_trainer

Errors = dict[str, float]

_RESULTS = ("output", "gradient of q", "gradient of k", "gradient of v", "gradient of g", "gradient of beta")
_HEADS, _CHUNK = 2, 64


def errors(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> tuple[str, Errors, Errors]:
    """The module that supplies the kernel, its relative errors, and for a packed row those from the known error."""
    (model,) = start_trainer(rank.folder, spec, setup).engine.verl.module
    layer = next(module for module in model.modules() if type(module).__name__.endswith("GatedDeltaNet"))
    kernel = vars(layer).get("gated_delta_rule") or sys.modules[type(layer).__module__].chunk_gated_delta_rule
    ends = torch.tensor([0, *spec.lengths]).cumsum(0)
    *inputs, upstream = _inputs(*((1, int(ends[-1])) if setup.packed else (len(spec.lengths), max(spec.lengths))))

    q, k, v, g, beta = on_device = [each.to("npu").requires_grad_() for each in inputs]
    output, _ = kernel(q, k, v, g=g, beta=beta, **({"cu_seqlens": ends.to("npu")} if setup.packed else {}))
    found = output, *torch.autograd.grad(output, on_device, upstream.to("npu"))

    exact = [each.double().requires_grad_() for each in inputs]
    spans = pairwise(ends.tolist() if setup.packed else [0, None])
    output = torch.cat([gated_delta_rule(*(each[:, start:end] for each in exact)) for start, end in spans], 1)
    expected = output, *torch.autograd.grad(output, exact, upstream.double())

    known: Errors = {}
    if setup.packed:
        wrong = torch.autograd.grad(_with_misread_gates(spec.lengths, *exact), exact[:2], upstream.double())
        known = dict(zip(_RESULTS[1:3], map(_distance, found[1:3], wrong), strict=True))
    return kernel.__module__, dict(zip(_RESULTS, map(_distance, found, expected), strict=True)), known


def _inputs(rows: int, tokens: int) -> tuple[Tensor, ...]:
    """q, k, v, g, beta and the output's gradient, in the dtypes that the layer gives them."""
    generator = torch.Generator().manual_seed(0)
    q, k, v, upstream = torch.randn(4, rows, tokens, _HEADS, REAL_LINEAR_HEAD, generator=generator)
    g, beta = torch.rand(2, rows, tokens, _HEADS, generator=generator)
    q, k = (torch.nn.functional.normalize(each, dim=-1) for each in (q, k))
    return q.bfloat16(), k.bfloat16(), v.bfloat16(), -0.1 * g, beta.bfloat16(), upstream.bfloat16()


def _distance(found: Tensor, expected: Tensor) -> float:
    return ((found.cpu() - expected).norm() / expected.norm()).item()


def _with_misread_gates(lengths: tuple[int, ...], *inputs: Tensor) -> Tensor:
    """The right output of a packed row, with the gradients of q and k that a known defect gives on A5.

    One backward kernel takes each sequence for the whole row, so it reads the gates of other tokens and heads.
    """
    sequences = list(zip(*(each[0].transpose(0, 1).split(list(lengths), dim=1) for each in inputs), strict=True))
    gates = torch.cat([chunk.cumsum(1) for *_, g, _ in sequences for chunk in g.split(_CHUNK, dim=1)], dim=1).flatten()
    outputs = []
    for sequence, length in zip(sequences, lengths, strict=True):
        misread = gates[: _HEADS * length].view(_HEADS, length)
        state = gates.new_zeros(_HEADS, REAL_LINEAR_HEAD, REAL_LINEAR_HEAD)
        for chunk in zip(*(each.split(_CHUNK, dim=1) for each in (*sequence, misread)), strict=True):
            output, state = _chunk_with_misread_gates(state, *chunk)
            outputs.append(output)
    return torch.cat(outputs, dim=1).transpose(0, 1)[None] / REAL_LINEAR_HEAD**0.5


def _chunk_with_misread_gates(state: Tensor, *chunk: Tensor) -> tuple[Tensor, Tensor]:
    """Equations 6 to 9 of arXiv:2412.06464, with the heads first. Only a gradient sees the misread gates."""
    q, k, v, g, beta, misread = chunk
    gates, beta = g.cumsum(1)[..., None], beta[..., None]
    mixing = (beta * k @ k.mT * (gates - gates.mT).exp()).tril(-1)
    values = beta * (v - gates.exp() * k @ state)
    values = torch.linalg.solve_triangular(mixing, values, upper=False, unitriangular=True)

    def advance(gates: Tensor, q: Tensor, k: Tensor, values: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output = gates.exp() * q @ state + (q @ k.mT * (gates - gates.mT).exp()).tril() @ values
        return output, gates[:, -1:].exp() * state + ((gates[:, -1:] - gates).exp() * k).mT @ values

    output, next_state = advance(gates, q.detach(), k.detach(), values, state)
    wrong_output, wrong_state = advance(misread[..., None], q, k, values.detach(), state.detach())
    return output + wrong_output - wrong_output.detach(), next_state + wrong_state - wrong_state.detach()

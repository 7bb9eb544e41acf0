"""Rank programs that call what MindSpeed has put in place, without a model around it."""

import sys
from itertools import pairwise

import torch
from torch import Tensor

from ascend_hil.algorithm.operators import gated_delta_rule
from ascend_hil.checks import Rank
from ascend_hil.lab.batches import CallResult, attempt
from ascend_hil.models.tiny import REAL_LINEAR_HEAD
from ascend_hil.training.megatron.setups import MegatronSetup
from ascend_hil.training.megatron.worker import start_trainer
from ascend_hil.training.spec import TrainingSpec

_RESULTS = ("output", "gradient of q", "gradient of k", "gradient of v", "gradient of g", "gradient of beta")
_HEADS = 2


def delta_rule_errors(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> tuple[str, dict[str, float]]:
    """The module that supplies the engine's delta rule, and the relative error of each of its results."""
    (model,) = start_trainer(rank.folder, spec, setup).worker.engine.module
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

    errors = ((ours.cpu() - right).norm() / right.norm() for ours, right in zip(found, expected, strict=True))
    return kernel.__module__, {name: error.item() for name, error in zip(_RESULTS, errors, strict=True)}


def sum_in_float64(rank: Rank, spec: TrainingSpec, setup: MegatronSetup) -> CallResult:
    """Of 1 from each rank."""
    start_trainer(rank.folder, spec, setup)
    total = torch.ones(1, dtype=torch.float64, device="npu")
    return attempt(lambda: torch.distributed.all_reduce(total) or total.item())


def _inputs(rows: int, tokens: int) -> tuple[Tensor, ...]:
    """q, k, v, g, beta and the output's gradient, in the dtypes that the layer gives them."""
    generator = torch.Generator().manual_seed(0)
    q, k, v, upstream = torch.randn(4, rows, tokens, _HEADS, REAL_LINEAR_HEAD, generator=generator)
    g, beta = torch.rand(2, rows, tokens, _HEADS, generator=generator)
    q, k = (torch.nn.functional.normalize(each, dim=-1) for each in (q, k))
    return q.bfloat16(), k.bfloat16(), v.bfloat16(), -0.1 * g, beta.bfloat16(), upstream.bfloat16()

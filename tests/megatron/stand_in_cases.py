"""The stand-in's kernels and optimizer against their definitions. test_mindspeed_agreement.py runs this in a child."""

import pytest
import torch
from mindspeed import _kernels
from mindspeed._optimizer import FusedAdam

from ascend_hil.algorithm.operators import gated_delta_rule

BOUNDARIES = torch.tensor([0, 1, 71, 80])
FLOAT32 = {"rtol": 1.3e-6, "atol": 1e-5}  # torch's default for the precision in which the stand-in computes


@pytest.mark.parametrize("decay", [0.05, 30.0])
def test_delta_rule_and_its_gradients_follow_the_recurrence(decay):
    torch.manual_seed(0)
    q, k = _kernels.l2norm(torch.randn(2, 1, 80, 2, 8))
    inputs = [q, k, torch.randn(1, 80, 2, 4), -decay * torch.rand(1, 80, 2), torch.rand(1, 80, 2)]
    inputs = [each.double().requires_grad_() for each in inputs]  # float32 is refused
    found = _kernels.chunk_gated_delta_rule(*inputs, cu_seqlens=BOUNDARIES)[0]
    alone = [gated_delta_rule(*(each[:, span] for each in inputs)) for span in _kernels.spans(80, BOUNDARIES)]
    expected = torch.cat(alone, 1)
    torch.testing.assert_close(found, expected, **FLOAT32)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), inputs) for each in (found, expected)), **FLOAT32
    )


def test_convolution_starts_afresh_at_each_boundary():
    found = _kernels.causal_conv1d(torch.ones(1, 80, 1), torch.ones(1, 4), None, "silu", cu_seqlens=BOUNDARIES)[0]
    torch.testing.assert_close(found[0, :6, 0], torch.nn.functional.silu(torch.tensor([1.0, 1, 2, 3, 4, 4])))


def test_boundaries_must_cover_the_tokens():
    with pytest.raises(ValueError, match="do not cover"):
        _kernels.spans(81, BOUNDARIES)


def test_adam_is_torch_s_adamw():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(5)) for _ in range(2))
    options = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-2, "weight_decay": 0.3}
    optimizers = FusedAdam([ours], **options), torch.optim.AdamW([theirs], **options)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(5)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)

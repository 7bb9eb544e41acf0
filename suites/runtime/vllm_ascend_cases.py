"""The operators that come with vllm-ascend, called as it calls them. Each gives its errors against a formula."""

import sys

import torch
import torch_npu
from torch import Tensor
from torch.nn import functional
from vllm_ascend.utils import enable_custom_op

from ascend_hil.algorithm import operators
from ascend_hil.checks import HilError, Rank
from ascend_hil.lab.batches import BatchResult, attempt_from, cases_in
from suites.runtime.inference_cases import errors_of, exact, integers, random_tensors

_OPERATORS = torch.ops._C_ascend
_EPSILON = 0.25
_HEADS, _DEPTH, _CHUNK = 4, 128, 64


def on_one_device(rank: Rank, start: int) -> BatchResult:
    if not enable_custom_op():
        raise HilError("vllm-ascend cannot load its own operators", "See its warning in this rank's output.")
    cases = cases_in(sys.modules[__name__])
    del cases["on_one_device"]
    return attempt_from(rank, start, cases)


def gemma_rms_norm() -> dict[str, float]:
    x, gamma = random_tensors((9, 128), (128,))
    normed, _ = _OPERATORS.npu_gemma_rms_norm(x, gamma, _EPSILON)
    return errors_of(output=(normed, operators.rms_norm(exact(x), 1 + exact(gamma), _EPSILON)))


def add_rms_norm_bias() -> dict[str, float]:
    x, residual, gamma = random_tensors((9, 128), (9, 128), (128,))
    normed, _, total = _OPERATORS.npu_add_rms_norm_bias(x, residual, gamma, None, _EPSILON)
    right = exact(x) + exact(residual)
    return errors_of(output=(normed, operators.rms_norm(right, exact(gamma), _EPSILON)), sum=(total, right))


def renormalised_gating() -> dict[str, float]:
    [logits] = random_tensors((6, 256), dtype=torch.float32)
    weights, experts, _ = _OPERATORS.moe_gating_top_k(logits, 8, 1, 1, 1, 1, 0, False, 1.0, 1e-20)
    chosen = torch.zeros(logits.shape).scatter(1, experts.cpu().long(), weights.cpu())
    right = operators.top_experts(exact(logits), 8)
    return errors_of(weights=(chosen, right / right.sum(-1, keepdim=True)))


def cache_write() -> dict[str, float]:
    """The operator is ATB's, which only vllm-ascend needs. A negative slot is padding."""
    key, value, keys, values = random_tensors(*[(3, 2, 256)] * 2, *[(2, 128, 2, 256)] * 2)
    right_keys, right_values = exact(keys), exact(values)
    for right, rows in ((right_keys, exact(key)), (right_values, exact(value))):
        right[1, 2], right[0, 5] = rows[0], rows[2]
    torch_npu._npu_reshape_and_cache(key, value, keys, values, integers([130, -1, 5]))
    return errors_of(keys=(keys, right_keys), values=(values, right_values))


def delta_gates() -> dict[str, float]:
    (a, b), (a_log, bias) = random_tensors(*[(9, 16)] * 2), random_tensors((16,), (16,), dtype=torch.float32)
    decay, beta = _OPERATORS.npu_fused_gdn_gating(a_log, a, b, bias)
    right = -exact(a_log).exp() * torch.log1p((exact(a) + exact(bias)).exp())
    return errors_of(decay=(decay[0], right), beta=(beta[0], 1 / (1 + (-exact(b)).exp())))


def causal_convolution() -> dict[str, float]:
    """A prompt in a slot that holds another's state, and then one more token from the state that it leaves."""
    x, weight, states = random_tensors((8, 128), (4, 128), (3, 3, 128))

    def run(part: Tensor, resumes: Tensor | None) -> Tensor:
        output, where = torch.empty_like(part), (integers([0, len(part)]), integers([2]), resumes)
        _OPERATORS.npu_causal_conv1d_custom(output, part, weight, states, None, *where, None, 1, -1, resumes is None)
        return output

    output = torch.cat([run(x[:7], integers([False], torch.bool)), run(x[7:], None)])
    right = functional.conv1d(exact(x).T, exact(weight).T[:, None], padding=3, groups=128)[:, :8].T
    return errors_of(output=(output, functional.silu(right)))


def recurrent_delta_rule() -> dict[str, float]:
    """One token for each call, as in decoding."""
    q, k, v, g, beta = inputs = _delta_inputs(5)
    state = torch.zeros(3, _HEADS, _DEPTH, _DEPTH, device="npu")
    place = {"scale": _DEPTH**-0.5, "actual_seq_lengths": integers([0, 1]), "ssm_state_indices": integers([2])}
    steps = [
        _OPERATORS.npu_recurrent_gated_delta_rule(q[:, t], k[:, t], v[:, t], state, g=g[:, t], beta=beta[:, t], **place)
        for t in range(q.shape[1])
    ]
    return errors_of(output=(torch.stack(steps, 1), operators.gated_delta_rule(*map(exact, inputs))))


def chunked_delta_rule() -> dict[str, float]:
    """Two chunks of a prompt. What triton's kernels prepare for the two operators is worked out on the host."""
    inputs = _delta_inputs(_CHUNK + 9)
    q, k, v, g, beta = (each.transpose(1, 2).contiguous() for each in inputs)
    chunks = zip(*(exact(each).split(_CHUNK, 2) for each in (k, v, g, beta)), strict=True)
    decay, w, u = (torch.cat(parts, 2).float().to("npu") for parts in zip(*map(_wy_form, chunks), strict=True))
    layout = {"g": decay, "cu_seqlens": (0, q.shape[2]), "chunk_indices": (0, 0, 0, 1), "chunk_size": _CHUNK}
    start = torch.zeros(1, _HEADS, _DEPTH, _DEPTH, device="npu")
    states, values, _ = _OPERATORS.chunk_gated_delta_rule_fwd_h(
        k, w.bfloat16(), u.bfloat16(), initial_state=start, output_final_state=True, **layout
    )
    output = _OPERATORS.chunk_fwd_o(q, k, values, states, _DEPTH**-0.5, **layout)
    return errors_of(output=(output.transpose(1, 2), operators.gated_delta_rule(*map(exact, inputs))))


def lora() -> dict[str, float]:
    """The second of two adapters, added to the right half of a layer's output."""
    x, down, up, y = random_tensors((5, 128), (2, 1, 8, 128), (2, 1, 64, 8), (5, 128))
    right, adapters, narrow = exact(y), integers([1] * 5, torch.int64), torch.zeros(5, 8, device="npu")
    right[:, 64:] += 0.5 * exact(x) @ exact(down)[1, 0].T @ exact(up)[1, 0].T
    _OPERATORS.bgmv_shrink(x, down, adapters, narrow, 0.5)
    _OPERATORS.bgmv_expand(narrow, up, adapters, y, 64, 64)
    return errors_of(output=(y, right))


def _delta_inputs(tokens: int) -> list[Tensor]:
    q, k, v, g, beta = random_tensors(*[(1, tokens, _HEADS, _DEPTH)] * 3, *[(1, tokens, _HEADS)] * 2)
    return [functional.normalize(q, dim=-1), functional.normalize(k, dim=-1), v, -g.float().abs() / 8, beta.sigmoid()]


def _wy_form(chunk: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """A chunk as one update of the state: its running decay, and the two factors of that update."""
    k, v, g, beta = chunk
    decay, beta = g.cumsum(-1)[..., None], beta[..., None]
    inverse = torch.linalg.inv(torch.eye(k.shape[2]) + (beta * (k @ k.mT) * (decay - decay.mT).exp()).tril(-1))
    return decay[..., 0], inverse @ (beta * k * decay.exp()), inverse @ (beta * v)

"""The operators of a linear-attention layer: its gates, its convolution, and the gated delta rule."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import torch
from npu_formulas.limits import FLOATS, HALVES, INDICES, listed, not_modelled, require, require_tensor
from torch import Tensor
from torch.nn import functional

from .library import custom

_DECODING = 1


@custom(
    "(Tensor A_log, Tensor a, Tensor b, Tensor dt_bias, float beta=1.0, float threshold=20.0) "
    "-> (Tensor g, Tensor beta_output)",
    models="beta threshold",
)
def npu_fused_gdn_gating(
    A_log: Tensor, a: Tensor, b: Tensor, dt_bias: Tensor, beta: float = 1.0, threshold: float = 20.0
) -> tuple[Tensor, Tensor]:
    require_tensor("A_log", A_log, FLOATS, 1)
    require_tensor("dt_bias", dt_bias, (A_log.dtype,), 1)
    require_tensor("a", a, HALVES, 2)
    require_tensor("b", b, (a.dtype,), 2)
    require(a.shape == b.shape and a.shape[1] == len(A_log), "a and b must be [tokens, heads]")
    decay = -A_log.float().exp() * functional.softplus(a.float() + dt_bias.float(), beta, threshold)
    return decay[None], b.float().sigmoid().to(b.dtype)[None]


@custom(
    "(Tensor output, Tensor x, Tensor weight, Tensor conv_state, Tensor? bias_opt, Tensor? query_start_loc_opt, "
    "Tensor? cache_indices_opt, Tensor? initial_state_mode_opt, Tensor? num_accepted_tokens_opt, "
    "int activation_mode, int pad_slot_id, int run_mode) -> (Tensor output)"
)
def npu_causal_conv1d_custom(
    output: Tensor,
    x: Tensor,
    weight: Tensor,
    conv_state: Tensor,
    bias: Tensor | None,
    starts: Tensor | None,
    cache_indices: Tensor | None,
    has_state: Tensor | None,
    accepted: Tensor | None,
    activation_mode: int,
    pad_slot_id: int,
    run_mode: int,
) -> Tensor:
    """x is [tokens, channels], the weight [width, channels], and the state [slots, width - 1, channels]."""
    if accepted is not None or bias is not None or starts is None or cache_indices is None:
        raise not_modelled("npu_causal_conv1d_custom with speculation, a bias or unpacked rows")
    require_tensor("x", x, HALVES, 2)
    require_tensor("weight", weight, (x.dtype,), 2)
    require_tensor("conv_state", conv_state, (x.dtype,), 3)
    require_tensor("query_start_loc", starts, INDICES, 1)
    require(2 <= len(weight) <= 4 and x.shape[1] % 16 == 0, "the width is 2 to 4, and channels a multiple of 16")
    kept, slots = len(weight) - 1, listed(cache_indices.reshape(len(cache_indices), -1)[:, 0])
    resumes = [run_mode == _DECODING] * len(slots) if has_state is None else listed(has_state)
    for index, (start, end) in enumerate(pairwise(listed(starts))):
        if start < end and slots[index] != pad_slot_id:
            state = conv_state[slots[index], :kept]
            history = torch.cat([state if resumes[index] else torch.zeros_like(state), x[start:end]])
            mixed = (history.float().unfold(0, len(weight), 1) * weight.float().T).sum(-1)
            output[start:end] = functional.silu(mixed) if activation_mode else mixed
            state.copy_(history[-kept:])
    return output


@custom(
    "(Tensor query, Tensor key, Tensor value, Tensor(a!) state, *, Tensor? beta=None, float? scale=None, "
    "Tensor? actual_seq_lengths=None, Tensor? ssm_state_indices=None, Tensor? num_accepted_tokens=None, "
    "Tensor? g=None, Tensor? gk=None) -> Tensor"
)
def npu_recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor,
    *,
    beta: Tensor,
    scale: float,
    actual_seq_lengths: Tensor,
    ssm_state_indices: Tensor,
    g: Tensor,
    num_accepted_tokens: Tensor | None = None,
    gk: Tensor | None = None,
) -> Tensor:
    """The state is [slots, heads, value size, key size]. The lengths begin with the first sequence's offset."""
    for name, tensor, rank in (("query", query, 3), ("key", key, 3), ("value", value, 3), ("beta", beta, 2)):
        require_tensor(name, tensor, (torch.bfloat16,), rank)
    require_tensor("state", state, (torch.bfloat16, torch.float32), 4)
    require_tensor("g", g, (torch.float32,), 2)
    require_tensor("actual_seq_lengths", actual_seq_lengths, (torch.int32,), 1)
    require_tensor("ssm_state_indices", ssm_state_indices, (torch.int32,), 1)
    require(value.shape[1] <= 256 and max(state.shape[2:]) <= 512, "it takes up to 256 heads of up to 512")
    q, k = (_for_each_value_head(each.float(), value.shape[1], 1) for each in (query, key))
    output, slots = torch.zeros_like(value), listed(ssm_state_indices)
    for start, end in pairwise(accumulate(listed(actual_seq_lengths))):
        for token in range(start, end):
            memory = state[slots[max(token - 1, start)]].float() * g[token].exp()[:, None, None]
            error = (value[token] - torch.einsum("hvk,hk->hv", memory, k[token])) * beta[token, :, None]
            memory = memory + error[:, :, None] * k[token, :, None]
            output[token] = torch.einsum("hvk,hk->hv", memory, q[token] * scale)
            state[slots[token]] = memory
    return output


@custom(
    "(Tensor k, Tensor w, Tensor u, Tensor? g=None, *, Tensor? gk=None, Tensor? initial_state=None, "
    "bool? output_final_state=False, int? chunk_size=None, bool? save_new_value=True, int[]? cu_seqlens=None, "
    "int[]? chunk_indices=None, bool? use_exp2=False, bool? transpose_state_layout=False) "
    "-> (Tensor h_out, Tensor v_new_out, Tensor final_state_out)"
)
def chunk_gated_delta_rule_fwd_h(
    k: Tensor,
    w: Tensor,
    u: Tensor,
    g: Tensor,
    *,
    initial_state: Tensor,
    output_final_state: bool,
    chunk_size: int,
    cu_seqlens: list[int],
    chunk_indices: list[int],
    gk: Tensor | None = None,
    save_new_value: bool = True,
    use_exp2: bool = False,
    transpose_state_layout: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs are [1, heads, tokens, size]. Gives the state before each chunk, the corrected values, the last state."""
    _require_halves(k=k, w=w, u=u)
    keys = _for_each_value_head(k[0].float(), u.shape[1], 0)
    states, before, values = initial_state.float().clone(), [], torch.empty_like(u)
    for sequence, span in _chunks(cu_seqlens, chunk_size):
        state, decay = states[sequence], g[0, :, span, None].float()
        before.append(state.clone())
        values[0, :, span] = corrected = u[0, :, span].float() - w[0, :, span].float() @ state
        last = decay[:, -1:]
        states[sequence] = state * last.exp() + keys[:, span].mT @ (corrected * (last - decay).exp())
    return torch.stack(before, 1)[None].to(k.dtype), values, states


@custom(
    "(Tensor q, Tensor k, Tensor v, Tensor h, float scale, *, Tensor? g=None, Tensor? g_gamma=None, "
    "int[]? cu_seqlens=None, int[]? chunk_indices=None, int? chunk_size=None, bool? transpose_state_layout=False) "
    "-> Tensor"
)
def chunk_fwd_o(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    h: Tensor,
    scale: float,
    *,
    g: Tensor,
    cu_seqlens: list[int],
    chunk_indices: list[int],
    chunk_size: int,
    g_gamma: Tensor | None = None,
    transpose_state_layout: bool = False,
) -> Tensor:
    _require_halves(q=q, k=k, v=v)
    queries, keys = (_for_each_value_head(each[0].float(), v.shape[1], 0) for each in (q, k))
    output = torch.empty_like(v)
    for chunk, (_, span) in enumerate(_chunks(cu_seqlens, chunk_size)):
        decay = g[0, :, span, None].float()
        within = (queries[:, span] @ keys[:, span].mT * (decay - decay.mT).tril().exp()).tril()
        carried = queries[:, span] @ h[0, :, chunk].float() * decay.exp()
        output[0, :, span] = (carried + within @ v[0, :, span].float()) * scale
    return output


def _require_halves(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        require_tensor(name, tensor, HALVES, 4)
        require(len(tensor) == 1, f"packed sequences make a batch of 1, and {name} has {len(tensor)}")


def _for_each_value_head(tensor: Tensor, heads: int, dim: int) -> Tensor:
    require(heads % tensor.shape[dim] == 0, "the value heads must be a multiple of the key heads")
    return tensor.repeat_interleave(heads // tensor.shape[dim], dim)


def _chunks(bounds: list[int], size: int) -> Iterator[tuple[int, slice]]:
    for sequence, (start, end) in enumerate(pairwise(bounds)):
        for first in range(start, end, size):
            yield sequence, slice(first, min(first + size, end))

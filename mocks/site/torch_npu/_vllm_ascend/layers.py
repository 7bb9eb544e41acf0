"""Norms, the embedding's mask, and routing."""

from typing import Any

from npu_formulas import gating
from npu_formulas.dense import npu_add_rms_norm, npu_rms_norm
from npu_formulas.limits import FLOATS, not_modelled, require, require_tensor
from torch import Tensor

from .library import custom


@custom("(Tensor x, Tensor gamma, float epsilon=1e-6) -> (Tensor y, Tensor rstd)", models="epsilon")
def npu_gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    require_tensor("x", x, FLOATS, *range(1, 9))
    require_tensor("gamma", gamma, (x.dtype,), *range(1, 9))
    normed, rstd = npu_rms_norm(x.float(), 1 + gamma.float(), epsilon)
    return normed.to(x.dtype), rstd


@custom(
    "(Tensor x1, Tensor x2, Tensor gamma, Tensor? beta=None, float epsilon=1e-6) -> (Tensor y, Tensor rstd, Tensor x)",
    models="epsilon",
)
def npu_add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    return npu_add_rms_norm(x1, x2, gamma, epsilon)


@custom(
    "(Tensor input, int org_vocab_start_index, int org_vocab_end_index, int num_org_vocab_padding, "
    "int added_vocab_start_index, int added_vocab_end_index) -> (Tensor masked_input, Tensor mask)",
    direct=True,
)
def get_masked_input_and_mask(*_: Any) -> tuple[Tensor, Tensor]:
    """vllm-ascend adds a Meta kernel to it, and Qwen3.5 never calls it."""
    raise not_modelled("get_masked_input_and_mask")


@custom(
    "(Tensor x, int k, int k_group, int group_count, int group_select_mode, int renorm, int norm_type, bool out_flag, "
    "float routed_scaling_factor, float eps, Tensor? bias_opt=None) -> (Tensor y, Tensor expert_idx, Tensor out)"
)
def moe_gating_top_k(
    x: Tensor,
    k: int,
    k_group: int,
    group_count: int,
    group_select_mode: int,
    renorm: int,
    norm_type: int,
    out_flag: bool,
    routed_scaling_factor: float,
    eps: float,
    bias_opt: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    require_tensor("x", x, FLOATS, 2)
    require(renorm in (0, 1), "renorm must be 0 or 1")
    groups: dict[str, Any] = {"k_group": k_group, "group_count": group_count, "norm_type": norm_type}
    weights, chosen, scores = gating.npu_moe_gating_top_k(x.float(), k, **groups)
    weights = weights / (weights.sum(-1, keepdim=True) + eps) if renorm else weights
    return (weights * routed_scaling_factor).to(x.dtype), chosen, scores


@custom(
    "(Tensor x, Tensor expert_idx, *, Tensor? scale=None, Tensor? offset=None, int active_num=-1, "
    "int expert_capacity=-1, int expert_num=-1, int drop_pad_mode=0, int expert_tokens_num_type=0, "
    "bool expert_tokens_num_flag=False, int quant_mode=0, int[2] active_expert_range=[], int row_idx_type=0) "
    "-> (Tensor, Tensor, Tensor, Tensor)"
)
def npu_moe_init_routing_custom(x: Tensor, expert_idx: Tensor, **options: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As torch_npu's operator, except that it quantises by default."""
    return gating.npu_moe_init_routing_v2(x, expert_idx, **{"quant_mode": 0} | options)

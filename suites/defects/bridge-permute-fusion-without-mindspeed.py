"""The bridge turns moe_permute_fusion on for Qwen3.5 MoE. MindSpeed supplies the kernel only if it is told so itself.

Needs MindSpeed 0.16, megatron-core 0.16, Megatron-Bridge de93536e and one NPU.
"""

import mindspeed.megatron_adaptor  # noqa: F401  (before Megatron)
import torch
from megatron.bridge.models.qwen_vl.qwen35_vl_provider import Qwen35VLMoEModelProvider
from megatron.core.transformer.moe import moe_utils

tokens, routing_map = torch.ones(2, 8).npu(), torch.eye(2, dtype=torch.bool).npu()
try:
    moe_utils.permute(tokens, routing_map, num_out_tokens=2, fused=Qwen35VLMoEModelProvider.moe_permute_fusion)
except TypeError as error:
    raise SystemExit(f"with the bridge's default, permuting the tokens raises {error!r}") from None

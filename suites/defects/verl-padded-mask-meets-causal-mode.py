"""For padded rows of a text model, verl builds a whole mask, and MindSpeed 0.16 passes it on with sparse_mode=2.

That mode takes only the compressed 2048 x 2048 mask. Needs verl, megatron-core, torch_npu and one NPU.
"""

import torch
import torch_npu
from verl.models.mcore.util import _build_npu_attn_mask

states = torch.ones(8, 2, 32, dtype=torch.bfloat16).npu()
mask = _build_npu_attn_mask(torch.ones(2, 8, dtype=torch.bool).npu())
try:
    torch_npu.npu_fusion_attention(states, states, states, 2, "SBH", atten_mask=mask, sparse_mode=2)[0].cpu()
except RuntimeError as error:
    raise SystemExit(f"attention raises {error!r}") from None

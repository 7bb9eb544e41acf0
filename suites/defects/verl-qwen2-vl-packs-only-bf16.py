"""verl's packed attention for Qwen2.5-VL casts fp32 to bf16, and never back. Needs verl and transformers, on a CPU."""

from unittest.mock import patch

import torch
from verl.models.transformers import qwen2_vl

states = torch.ones(1, 4, 2, 8)
without_a_kernel = {
    "_flash_attention_forward": lambda query, *_, **__: query,
    "_flash_supports_window_size": False,
    "_flash_supports_deterministic": False,
}
with patch.dict(vars(qwen2_vl), without_a_kernel):
    output = qwen2_vl._custom_flash_attention_forward(
        states, states, states, None, 4, position_ids=torch.arange(4)[None]
    )
print(f"attention turns {states.dtype} into {output.dtype}, which an output projection in fp32 refuses")
raise SystemExit(output.dtype != states.dtype)

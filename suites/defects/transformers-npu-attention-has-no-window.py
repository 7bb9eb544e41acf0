"""transformers' flash attention for NPUs drops a sliding window. Needs transformers, torch_npu and one NPU."""

import torch
import torch_npu  # noqa: F401
from transformers.integrations.npu_flash_attention import npu_flash_attn_func

query, key, value = torch.randn(3, 1, 32, 2, 16, generator=torch.Generator().manual_seed(0)).bfloat16().npu()
changed = value.clone()
changed[:, 0] += 10
first, second = (npu_flash_attn_func(query, key, it, causal=True, window_size=(3, 3))[:, -1] for it in (value, changed))
effect = (first - second).abs().max().item()
print(f"with a window of 4 tokens, the first token changes the output of the 32nd by {effect:.2g}")
raise SystemExit(effect > 0)

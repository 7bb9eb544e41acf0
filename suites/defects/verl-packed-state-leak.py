"""verl 0.9.x with transformers 5.9 or 5.10: packed Qwen3.5 sequences share their linear-attention state.

`_call_accepts_kwarg` in verl/models/transformers/qwen3_5.py takes `**kwargs` for support of `cu_seqlens`, and so
stops splitting the row. transformers' `torch_chunk_gated_delta_rule` has `**kwargs` since 5.9.0, and ignores them.

Needs only verl, transformers and a CPU. Exits 1 while the defect is there.
"""

import sys
from types import SimpleNamespace

import torch
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule
from verl.models.transformers.qwen3_5 import _packed_chunk_gated_delta_rule

torch.manual_seed(0)
layer = SimpleNamespace(chunk_gated_delta_rule=torch_chunk_gated_delta_rule)
query, key, value = torch.randn(3, 1, 16, 2, 8)
inputs = (query, key, value, -0.1 * torch.rand(1, 16, 2), torch.rand(1, 16, 2))
packed, _ = _packed_chunk_gated_delta_rule(layer, *inputs, torch.tensor([0, 8, 16]), None)

gaps = []
for name, tokens in {"first": slice(0, 8), "second": slice(8, 16)}.items():
    alone, _ = _packed_chunk_gated_delta_rule(layer, *(each[:, tokens] for each in inputs), None, None)
    gaps.append((packed[:, tokens] - alone).abs().max().item())
    print(f"{name} sequence: packed and alone differ by {gaps[-1]:.2g}")
sys.exit(max(gaps) > 1e-5)

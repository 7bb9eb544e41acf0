"""Under Ulysses, verl wants a delta rule that takes `cp_context`. Only flash-linear-attention's own does.

transformers chooses that one only where CUDA is available. MindSpeed makes CUDA look available, and puts its own
kernel, which has no such argument, in its place. Since 5.9, transformers' own takes any keyword, so verl does not raise
and the context is lost. Needs verl 0.9, without CUDA.
"""

import inspect

import torch
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5GatedDeltaNet, Qwen3_5TextConfig
from verl.models.transformers.qwen3_5 import _packed_chunk_gated_delta_rule

layer = Qwen3_5GatedDeltaNet(Qwen3_5TextConfig(hidden_size=16), layer_idx=0)
heads, gates, bounds = torch.ones(1, 4, 1, 8), torch.ones(1, 4, 1), torch.tensor([0, 4])
try:
    _packed_chunk_gated_delta_rule(layer, heads, heads, heads, -gates, gates, bounds, bounds, cp_context=object())
except NotImplementedError as error:
    raise SystemExit(f"with {layer.chunk_gated_delta_rule.__name__}: {error}") from None
if "cp_context" not in inspect.signature(layer.chunk_gated_delta_rule).parameters:
    raise SystemExit(f"{layer.chunk_gated_delta_rule.__name__} is given cp_context, and ignores it")

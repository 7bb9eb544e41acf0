"""MindSpeed's patch for multi_latent_attention reads a field that core's config no longer has.

Needs MindSpeed 0.16, megatron-core 0.16 and one NPU.
"""

import inspect

import mindspeed.megatron_adaptor  # noqa: F401

# isort: split
from megatron.core.transformer import MLATransformerConfig
from mindspeed.core.transformer.multi_head_latent_attention import adaptor

reads = "config.max_position_embeddings" in inspect.getsource(adaptor)
has = hasattr(MLATransformerConfig(num_layers=1, hidden_size=8, num_attention_heads=2), "max_position_embeddings")
print(f"the patch reads max_position_embeddings: {reads}; the config has it: {has}")
raise SystemExit(reads and not has)

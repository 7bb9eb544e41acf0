"""verl tells MindSpeed use_flash_attn=True by default. The bridge's config keeps False, and attention reads that.

Needs verl, MindSpeed 0.16, megatron-core 0.16, Megatron-Bridge de93536e and one NPU.
"""

from verl.workers.config import McoreEngineConfig
from verl.workers.engine.mindspeed.transformer_impl import _mindspeed_repatch

# isort: split
from megatron.bridge.models.gpt_provider import GPTModelProvider
from mindspeed.core.transformer.flash_attention.generate_mask.generate_mask import get_attention_mask

config = GPTModelProvider(num_layers=1, hidden_size=16, num_attention_heads=2)
_mindspeed_repatch(McoreEngineConfig())
config.finalize()
try:
    get_attention_mask(config)
except RuntimeError as error:
    raise SystemExit(f"with verl's defaults, attention raises {error!r}") from None

"""Under transformers 5, Megatron-Bridge de93536e leaves a model without YaRN, such as Moonlight, at a factor of 40.

Needs MindSpeed 0.16, megatron-core 0.16, that bridge and one NPU.
"""

import mindspeed.megatron_adaptor  # noqa: F401

# isort: split
from megatron.bridge import AutoBridge
from transformers import DeepseekV3Config

config = DeepseekV3Config(architectures=["DeepseekV3ForCausalLM"], scoring_func="sigmoid", topk_method="noaux_tc")
provider = AutoBridge.from_hf_config(config).to_megatron_provider(load_weights=False)
print(f"for {config.rope_parameters}, Megatron gets {provider.rope_type} by {provider.rotary_scaling_factor}")
raise SystemExit(provider.rotary_scaling_factor != 1)

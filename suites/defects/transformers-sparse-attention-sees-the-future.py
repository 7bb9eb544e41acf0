"""transformers 5.10.4: under SDPA, a token of GLM-5 attends to later tokens. Eager attention is right.

`GlmMoeDsaAttention.forward` adds the causal mask to the indexer's. SDPA's is boolean or None, and so hides nothing.

Needs only transformers and a CPU. Exits 1 while the defect is there.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, GlmMoeDsaConfig

sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "q_lora_rank": 16, "kv_lora_rank": 16}
heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "index_n_heads": 2, "initializer_range": 0.2}
tokens = torch.tensor([[3, 4, 5, 6, 7, 8], [3, 4, 5, 6, 7, 9]])  # only the last one differs

gaps = {}
for attention in ("eager", "sdpa"):
    torch.manual_seed(0)
    config = GlmMoeDsaConfig(num_hidden_layers=1, **sizes, **heads)
    logits = AutoModelForCausalLM.from_config(config, attn_implementation=attention)(tokens, use_cache=False).logits
    gaps[attention] = (logits[0, :-1] - logits[1, :-1]).abs().max().item()
print(f"the last token changes the logits before it by {gaps}")
sys.exit(gaps["sdpa"] > 1e-4)

"""verl's FSDP engine passes `cu_seqlens` only to a model whose `forward` names it, and a critic's does not.

Linear attention then reads a packed row as one sequence. Needs verl and transformers 5.9 or later, on a CPU.
"""

import inspect

import torch
from transformers import AutoConfig, AutoModelForTokenClassification
from verl.models.transformers.monkey_patch import apply_monkey_patch

text = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16}
torch.manual_seed(0)
config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision, num_labels=1)
critic = AutoModelForTokenClassification.from_config(config).eval()
apply_monkey_patch(critic, use_remove_padding=True)

told = "cu_seqlens" in inspect.signature(critic.forward).parameters  # as the engine decides
tokens, positions = torch.randint(32, (1, 16)), torch.arange(8).repeat(1, 2)
packed = critic(tokens, position_ids=positions, use_cache=False).logits[:, 8:]
alone = critic(tokens[:, 8:], position_ids=positions[:, 8:], use_cache=False).logits
print(f"boundaries passed: {told}; the second sequence's values change by {(packed - alone).abs().max():.2g}")
raise SystemExit(not told)

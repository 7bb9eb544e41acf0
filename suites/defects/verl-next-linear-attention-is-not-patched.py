"""verl 0.9.1 on FSDP: Qwen3-Next's linear attention ignores where a packed sequence starts, and Ulysses' cut.

`apply_monkey_patch` in verl/models/transformers/monkey_patch.py has a branch for Qwen3.5's linear attention, and none
for `qwen3_next`. So `pass_packed_cu_seqlens` stays off, and only flash attention learns of Ulysses' other ranks.

Needs only verl, transformers and a CPU. Exits 1 while the defect is there.
"""

import inspect
import sys

import torch
from transformers import Qwen3NextConfig, Qwen3NextForCausalLM
from verl.models.transformers.monkey_patch import apply_monkey_patch

torch.manual_seed(0)
sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_experts": 0, "initializer_range": 0.2}
heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
model = Qwen3NextForCausalLM(Qwen3NextConfig(num_hidden_layers=1, layer_types=["linear_attention"], **sizes, **heads))
apply_monkey_patch(model, use_remove_padding=True, ulysses_sp_size=2)
tokens, positions = torch.randint(64, (1, 16)), torch.arange(16)[None]


def log_probs(tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """With what verl's engine gives a model for a packed row."""
    return model(input_ids=tokens, position_ids=positions, attention_mask=None, use_cache=False).logits.log_softmax(-1)


takes_boundaries = "cu_seqlens" in inspect.signature(model.forward).parameters  # as the engine decides
packed = log_probs(tokens, positions % 8)[:, 8:] - log_probs(tokens[:, 8:], positions[:, :8])
cut = log_probs(tokens[:, 8:], positions[:, 8:]) - log_probs(tokens, positions)[:, 8:]
print(f"the model is given the boundaries: {takes_boundaries}")
print(f"the second of two packed sequences differs from itself alone by {packed.abs().max():.2g}")
print(f"the second rank's half of one sequence differs from the whole by {cut.abs().max():.2g}")
sys.exit(not takes_boundaries and packed.abs().max().item() > 1e-4)

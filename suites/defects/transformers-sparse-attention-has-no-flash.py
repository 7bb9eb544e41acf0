"""GLM-5 has no flash attention, which verl asks for by default. Needs only transformers, on a CPU."""

from transformers import GlmMoeDsaForCausalLM

offered = GlmMoeDsaForCausalLM._compatible_flash_implementations
print(f"it supports flash attention: {GlmMoeDsaForCausalLM._supports_flash_attn}; in its place it names {offered}")
raise SystemExit(not GlmMoeDsaForCausalLM._supports_flash_attn)

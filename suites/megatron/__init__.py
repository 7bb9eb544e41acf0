"""Qwen3.5 trains correctly through verl's Megatron engine, megatron-bridge and megatron-core."""

"""Qwen3.5 through verl's FSDP engine, against plain transformers."""

"""Sends a trainer's weights to the real vLLM, and compares its answers with the reference."""

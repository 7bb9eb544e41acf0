"""Inductor has no backend for the simulated device. vllm-ascend imports this even in eager mode."""

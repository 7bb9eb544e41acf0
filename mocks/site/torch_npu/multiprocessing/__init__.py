"""Only the names that vllm-ascend imports."""

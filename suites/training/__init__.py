"""The training contract that the FSDP and Megatron suites share. It holds no checks."""

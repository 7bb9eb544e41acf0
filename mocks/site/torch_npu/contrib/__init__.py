"""Optional parts of torch_npu, which take effect when they are imported."""

"""Stands in for the vllm-ascend of a vendor image, as far as verl's HCCL engine uses it."""

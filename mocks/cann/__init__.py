"""A fake CANN, on which the vendor's own torch_npu wheel runs without an NPU. See docs/simulation.md.

`ascend_hil.simulation` loads this package by path, so its imports of itself are relative.
"""

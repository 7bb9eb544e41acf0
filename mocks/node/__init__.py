"""What a node shows without a device: npu-smi, CANN's files and a light torch_npu.

`ascend_hil.simulation` loads this package by path, so its imports of itself are relative.
"""

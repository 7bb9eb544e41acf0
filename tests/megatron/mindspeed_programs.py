"""Rank programs for test_real_mindspeed.py."""

import torch
from mindspeed.core.ssm import chunk_gated_delta_rule


def kernels_and_devices(rank):
    return chunk_gated_delta_rule.chunk_fwd_o.__module__, torch.npu.get_device_name(), torch.npu.device_count()

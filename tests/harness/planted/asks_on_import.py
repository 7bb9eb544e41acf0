"""Initialises the current device when it is imported, as MindSpeed does."""

import gc

import torch
import torch_npu  # noqa: F401

DEVICE = torch.npu.current_device()


def at_import(rank):
    return DEVICE, gc.get_freeze_count() > 0

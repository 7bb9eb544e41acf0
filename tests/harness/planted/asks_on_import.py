"""Initialises the current device when it is imported."""

import gc
import os
from pathlib import Path

import torch
import torch_npu  # noqa: F401

DEVICE = torch.npu.current_device()
Path(os.environ["PLANTED_NOTES"], f"initialised-{os.getpid()}").touch()


def at_import(rank):
    return DEVICE, gc.get_freeze_count() > 0

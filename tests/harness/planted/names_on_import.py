"""Asks for the current device's name when it is imported, as MindSpeed does."""

import torch

NAME = torch.npu.get_device_name()


def at_import(rank):
    return NAME

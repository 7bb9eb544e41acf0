"""The rank program that imports a package as training would: on the device, after torch_npu."""

import importlib

from ascend_hil.checks import Rank


def file_of(rank: Rank, module: str) -> str:
    return str(importlib.import_module(module).__file__)

"""The parts of vllm-ascend that are built for one chip, or load CANN. Its Python runs as it is."""

import ctypes
import importlib
import importlib.abc
import os
import sys
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from .. import _runtime
from .._hccl import library


def _build_info() -> dict[str, Any]:
    """An image builds vllm-ascend for its own chip. The published wheel is for A2, and refuses the others."""
    return {"__device_type__": _runtime.node().generation.upper()}


def _extension() -> dict[str, Any]:
    extension = importlib.import_module("torch_npu._vllm_ascend")
    calls = ("init_module", "python_create_and_map", "python_unmap_and_release")
    return {name: getattr(extension, name) for name in calls}


_MADE: dict[str, Callable[[], dict[str, Any]]] = {
    "vllm_ascend._build_info": _build_info,
    "vllm_ascend.vllm_ascend_C": _extension,
}


class CompiledPartFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MADE else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_MADE[module.__name__]())


class _Library(ctypes.CDLL):
    def __new__(cls, name: Any, *args: Any, **options: Any) -> Any:
        return library if name == library.NAME else super().__new__(cls)


def _version_of(name: str) -> str | None:
    """Asked only when it is read, so that an import which merely loads vllm-ascend serves every node."""
    if name != "cann":
        raise AttributeError(f"module 'torch.version' has no attribute {name!r}")
    # vllm-ascend compares it only with None there. The number would keep nodes from sharing every launch with HCCL.
    if sys._getframe(1).f_code.co_name == "find_hccl_library":
        return "present" if _runtime.node().has_cann else None
    return _runtime.node().cann_version


def install() -> None:
    """Once vllm-ascend is imported. It opens HCCL by name, if torch says that it has CANN."""
    vars(ctypes)["CDLL"] = _Library
    vars(torch.version)["__getattr__"] = _version_of
    # vLLM's processes spin on this while they wait. Here they would take the cores that the device computes on.
    vars(os)["sched_yield"] = lambda: time.sleep(0.002)

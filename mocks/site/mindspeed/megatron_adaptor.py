"""Importing this module makes megatron-core and megatron-bridge run on the simulated device, for the whole process."""

import contextlib
import importlib
import importlib.util
import sys
import typing
from collections.abc import Mapping
from typing import Any
from unittest import mock

import torch
import typing_extensions

from . import _fused, _placeholders


def repatch(overrides: Mapping[str, Any]) -> None:
    """verl calls this for each engine. As with MindSpeed, what it says does not reach the model's own config."""
    from ._patches import told

    told.update(overrides)


def _patch_torch() -> None:
    importlib.import_module("torch_npu.contrib.transfer_to_npu")
    plain_type = torch.Tensor.type

    def cuda_type(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        """Core's optimizers compare it with "torch.cuda.FloatTensor"."""
        answer = plain_type(tensor, *args, **kwargs)
        return answer.replace("npu", "cuda") if isinstance(answer, str) else answer

    torch.Tensor.type = cuda_type
    torch.cuda.nvtx.range_push = torch.cuda.nvtx.range_pop = lambda *args: None
    torch.cuda.get_device_capability = lambda device=None: (9, 0)  # MindSpeed's answer


def _patch_megatron() -> None:
    sys.modules["fused_weight_gradient_mlp_cuda"] = _fused  # its presence makes the bridge turn that fusion on
    with _placeholders.triton():
        with mock.patch("torch.cuda.is_available", lambda: False):  # or core would take the placeholder for triton
            from ._patches import patch_core
        patch_core()
        if importlib.util.find_spec("megatron.bridge"):
            with _placeholders.transformer_engine():
                _import_bridge_whole()


def _import_bridge_whole() -> None:
    """verl swallows a first failure. A second attempt must meet the same cause, and not half a bridge."""
    try:
        importlib.import_module("megatron.bridge")
    except Exception:
        for name in [name for name in sys.modules if name.startswith("megatron.bridge")]:
            del sys.modules[name]
        raise


def _supply_names_that_the_bridge_imports() -> None:
    vars(typing).setdefault("override", typing_extensions.override)  # new in Python 3.12
    utils = importlib.import_module("transformers.utils")  # 5.4.0 lacks a name that 5.3.0 and 5.10.4 have
    vars(utils).setdefault("is_flash_attn_greater_or_equal_2_10", lambda: utils.is_flash_attn_greater_or_equal("2.1.0"))


if importlib.util.find_spec("megatron.core") is None:  # before anything is patched; verl then goes on without
    raise ModuleNotFoundError("No module named 'megatron.core'", name="megatron.core")
with contextlib.suppress(ImportError):
    importlib.import_module("peft")  # it is left half imported if it first meets the placeholders
_supply_names_that_the_bridge_imports()
_patch_torch()
_patch_megatron()

"""verl as imported by a Ray actor that holds no NPU.

verl decides while it is imported, and a rank gets its device after its imports, so the questions are asked on import.
"""

import importlib.util
import os
import sys
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import ray
import torch
import torch_npu  # noqa: F401  (older releases do not load with torch)

from ascend_hil.checks import Rank
from ascend_hil.lab.batches import CallResult, attempt
from ascend_hil.node.mask import MASK_VARIABLE
from suites.runtime.startup_cases import under_mask


class _Requested(Exception):
    """Stops verl at its request to Ray."""


def _no_cluster(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError("verl called a part of Ray that this check does not supply")


def _ask() -> SimpleNamespace:
    assert torch.npu.device_count() == 0, "the empty mask leaves a device"
    for name in [name for name in sys.modules if name.partition(".")[0] == "verl"]:
        del sys.modules[name]  # a fork server has imported it already, with devices in sight
    from verl.utils.device import get_device_name

    has_platforms = importlib.util.find_spec("verl.plugin") and importlib.util.find_spec("verl.plugin.platform")
    device_type = get_device_name() if has_platforms else None
    return SimpleNamespace(device_type=device_type, resources=attempt(_resources_of_a_split_pool))


def _resources_of_a_split_pool() -> set[str]:
    from verl.single_controller.ray import base as pools

    def placement_group(bundles: list[dict[str, float]], **_: Any) -> NoReturn:
        raise _Requested(bundles)

    pools.placement_group = placement_group
    try:
        pools.split_resource_pool(pools.RayResourcePool([2], use_gpu=True), 1)
    except _Requested as request:
        return set().union(*request.args[0])
    return set()


def choices(rank: Rank) -> CallResult:
    return _CHOICES


ray.init = _no_cluster  # most of Ray's calls would start a cluster, or join the lab's
with patch.dict(os.environ, {MASK_VARIABLE: os.environ.get(MASK_VARIABLE, "")}):  # a simulated node's server has none
    _CHOICES = under_mask("", _ask)

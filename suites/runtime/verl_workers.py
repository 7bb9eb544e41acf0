"""verl's Ray workers and pools, without a cluster: only Ray's answers are supplied here."""

import importlib.util
import os
from types import SimpleNamespace
from typing import Any, NoReturn

import ray
import torch
from verl.single_controller.base.worker import Worker
from verl.single_controller.ray import base as pools
from verl.utils.device import get_device_name

from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.ranks.program import Rank

from .outcomes import Outcome, attempt
from .startup_cases import compute_in_a_fork


class _Requested(Exception):
    """Stops verl at its request to Ray."""


def _no_cluster(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError("verl called a part of Ray that this check does not supply")


ray.init = _no_cluster  # most of Ray's calls would start a cluster, or join the lab's


def device_of_worker(rank: Rank, mask: str, assigned: str) -> Outcome:
    """The runtime has read the real mask already, so this one reaches verl alone and exposes no other device."""
    torch.npu.device_count()
    os.environ |= {MASK_VARIABLE: mask, "RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES": "1"}
    ray.get_runtime_context = lambda: SimpleNamespace(get_accelerator_ids=lambda: {"NPU": [assigned]})
    built = attempt(Worker)
    return built if built.error else Outcome(torch.npu.current_device())


def choices_of_actor() -> dict[str, Any]:
    has_platforms = importlib.util.find_spec("verl.plugin") and importlib.util.find_spec("verl.plugin.platform")
    return {
        "visible": torch.npu.device_count(),
        "device_type": get_device_name() if has_platforms else None,
        "resources": attempt(_resources_of_a_split_pool),
    }


def _resources_of_a_split_pool() -> set[str]:
    def placement_group(bundles: list[dict[str, float]], **_: Any) -> NoReturn:
        raise _Requested(bundles)

    pools.placement_group = placement_group
    try:
        pools.split_resource_pool(pools.RayResourcePool([2], use_gpu=True), 1)
    except _Requested as request:
        return set().union(*request.args[0])
    return set()


def fork_after_import() -> Outcome:
    return compute_in_a_fork()

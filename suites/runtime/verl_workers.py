"""verl's Ray workers, without a cluster: only Ray's answers are supplied here."""

import os
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import ray
import torch
from verl.single_controller.base.worker import Worker

from ascend_hil.checks import Rank
from ascend_hil.lab.batches import CallResult
from suites.runtime.startup_cases import compute_in_a_fork, under_mask


def _no_cluster(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError("verl called a part of Ray that this check does not supply")


ray.init = _no_cluster  # most of Ray's calls would start a cluster, or join the lab's


def device_of_worker(rank: Rank, mask: str, assigned: str) -> tuple[list[int], CallResult]:
    """The indices that verl asks for, and the device that it ends on."""
    os.environ["RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES"] = "1"
    torch.npu.device_count()  # which is now fixed
    ray.get_runtime_context = lambda: SimpleNamespace(get_accelerator_ids=lambda: {"NPU": [assigned]})
    with patch.object(torch.npu, "set_device", wraps=torch.npu.set_device) as set_device:
        built = under_mask(mask, Worker)
    requested = [call.args[0] for call in set_device.call_args_list]
    return requested, built if built.error else CallResult(torch.npu.current_device())


def fork_after_import() -> CallResult:
    return compute_in_a_fork()

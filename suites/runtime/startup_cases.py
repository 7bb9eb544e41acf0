"""A process's first steps with torch_npu. No step shows the runtime a device that the launch has not leased."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch_npu

from ascend_hil.lab.batches import CallResult, attempt
from ascend_hil.node.mask import MASK_VARIABLE


def walk_through(masks: Sequence[str | None]) -> dict[str, Any]:
    seen: dict[str, Any] = {"counts": {mask: under_mask(mask, torch.npu.device_count) for mask in masks}}
    # These may enter the runtime, which would keep their mask for good.
    seen["available_without_device"] = in_a_fork(_with_empty_mask, torch.npu.is_available)
    seen["name_without_device"] = in_a_fork(_with_empty_mask, torch.npu.get_device_name)
    seen["runtime_count_in_a_fork_before"] = in_a_fork(_with_empty_mask, torch_npu._C._npu_getDeviceCount)
    seen["name_past_the_count"] = attempt(torch.npu.get_device_name, torch.npu.device_count())
    seen["name_by_index"] = attempt(torch.npu.get_device_name, 0)
    seen["runtime_count_in_a_fork_after"] = in_a_fork(_with_empty_mask, torch_npu._C._npu_getDeviceCount)
    torch.npu.is_available()
    torch.manual_seed(0)
    seen["initialised_by_questions"] = torch.npu.is_initialized()
    seen["fork_before"] = compute_in_a_fork()

    seen["name"] = attempt(torch.npu.get_device_name)
    seen["initialised_by_name"] = torch.npu.is_initialized()
    seen["fork_after"] = compute_in_a_fork()
    seen["soc_version"] = attempt(torch_npu.npu.get_soc_version)
    seen["counts_once_initialised"] = [torch.npu.device_count(), under_mask("", torch.npu.device_count).returned]
    seen["index_past_the_count"] = attempt(torch.npu.set_device, torch.npu.device_count())
    return seen


def compute_in_a_fork() -> CallResult:
    return in_a_fork(_one_plus_one)


def in_a_fork(case: Callable[..., Any], *args: Any) -> CallResult:
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(attempt(case, *args)))
    child.start()
    theirs.close()
    answer = attempt(ours.recv)
    child.kill()  # a child of an initialised process may hang in the runtime's exit handlers
    child.join()
    return answer if answer.error else answer.returned


def _one_plus_one() -> float:
    return (torch.ones(1, device="npu") + 1).item()


def _with_empty_mask(question: Callable[[], Any]) -> Any:
    os.environ[MASK_VARIABLE] = ""
    return question()


def under_mask(mask: str | None, question: Callable[[], Any]) -> CallResult:
    """torch_npu and verl read the mask from os.environ. CANN asks the C library, where the leased one stays."""
    leased = os.environ[MASK_VARIABLE]
    del os.environ[MASK_VARIABLE]
    if mask is not None:
        os.environ[MASK_VARIABLE] = mask
    os.putenv(MASK_VARIABLE, leased)
    try:
        return attempt(question)
    finally:
        os.environ[MASK_VARIABLE] = leased

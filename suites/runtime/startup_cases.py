"""A process's first steps with torch_npu. Counting under another mask asks only the driver, and touches no device."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch_npu

from ascend_hil.node.mask import MASK_VARIABLE

from .outcomes import Outcome, attempt


def walk_through(masks: Sequence[str | None]) -> dict[str, Any]:
    seen: dict[str, Any] = {"counts": {mask: under_mask(mask, torch.npu.device_count) for mask in masks}}
    seen["available_without_device"] = under_mask("", torch.npu.is_available)
    seen["name_without_device"] = under_mask("", torch.npu.get_device_name)
    seen["name_past_the_count"] = attempt(torch.npu.get_device_name, torch.npu.device_count())
    seen["name_by_index"] = attempt(torch.npu.get_device_name, 0)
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


def compute_in_a_fork() -> Outcome:
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(attempt(_one_plus_one)))
    child.start()
    theirs.close()
    answer = attempt(ours.recv)
    child.kill()  # a child of an initialised process may hang in the runtime's exit handlers
    child.join()
    return answer if answer.error else answer.returned


def _one_plus_one() -> float:
    return (torch.ones(1, device="npu") + 1).item()


def under_mask(mask: str | None, question: Callable[[], Any]) -> Outcome:
    lent = os.environ.get(MASK_VARIABLE)
    _set_mask(mask)
    try:
        return attempt(question)
    finally:
        _set_mask(lent)


def _set_mask(mask: str | None) -> None:
    os.environ.pop(MASK_VARIABLE, None)
    if mask is not None:
        os.environ[MASK_VARIABLE] = mask

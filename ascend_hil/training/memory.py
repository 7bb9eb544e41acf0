"""Reads the device's allocator. Only ranks import this."""

import gc
from collections.abc import Callable

import torch

from ascend_hil.training.verl_steps import Trainer


def held_between_calls(trainer: Trainer) -> dict[str, int]:
    """What offloading should have freed. Attention caches a mask on first use, so the later ones are differences."""
    loaded = _in_use()
    trainer.infer(0)
    inferred = _in_use()
    if trainer.spec.trains:
        trainer.worker.train_batch(trainer.inputs(0))
    updated = _in_use()
    trainer.worker.to("cpu")
    return {
        "after loading": loaded,
        "after one of a forward pass and an update": abs(updated - inferred),
        "until a manual offload": updated - _in_use(),
    }


def watch_peak() -> Callable[[], int]:
    """Gives a function for the most bytes that have been in use since, above those in use now."""
    before = _in_use()
    torch.npu.reset_peak_memory_stats()
    return lambda: int(torch.npu.max_memory_allocated()) - before


def _in_use() -> int:
    gc.collect()
    torch.npu.synchronize()
    return int(torch.npu.memory_allocated())

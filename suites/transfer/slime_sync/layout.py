"""The answers that slime gets from Megatron's `mpu`, for two trainer ranks."""

import functools
import re
from typing import Any

import torch.distributed as dist

from suites.transfer.slime_sync.jobs import TRAINERS, Split

_SPLIT_AXES = {
    "tp-ep": ("tensor_model", "expert_model"),
    "tp-etp": ("tensor_model", "expert_tensor"),
    "pp": ("pipeline_model",),
    "dp": ("data",),
}
_QUESTION = re.compile(r"get_(\w+)_parallel_(world_size|rank|group)")


class ParallelState:
    def arrange(self, split: Split) -> None:
        self.split = split
        self._alone = [dist.new_group([rank]) for rank in range(TRAINERS)][dist.get_rank()]

    def world_size(self, axis: str) -> int:
        return TRAINERS if axis in _SPLIT_AXES[self.split] else 1

    def rank(self, axis: str, with_context_parallel: bool = False) -> int:
        return int(dist.get_rank()) % self.world_size(axis)

    def group(self, axis: str) -> Any:
        return dist.group.WORLD if self.world_size(axis) > 1 else self._alone

    def layer_offset(self, config: object, vp_stage: int = 0) -> int:
        """A pipeline has two virtual stages of one layer on each rank."""
        return TRAINERS * vp_stage + self.rank("pipeline_model")

    def __getattr__(self, name: str) -> Any:
        question = _QUESTION.fullmatch(name)
        if question is None or not any(question[1] in axes for axes in _SPLIT_AXES.values()):
            raise AttributeError(f"mpu.{name} is not modelled")
        return functools.partial(getattr(self, question[2]), question[1])


layout = ParallelState()

"""The answers that slime's losses get from Megatron's `mpu`, for a pipeline of one stage."""

import functools
import re
from typing import Any

import numpy as np
import torch.distributed as dist

from suites.algorithm.slime.cases import SlimeLayout

_AXES = {"data": [0], "context": [1], "tensor_model": [2], "data_and_context": [0, 1], "world": [0, 1, 2]}
_QUESTION = re.compile(r"get_(data|context|tensor_model)_parallel_(?:world_)?(size|rank|group)")


class Mpu:
    def arrange(self, layout: SlimeLayout) -> None:
        grid = np.arange(layout.ranks).reshape(layout.dp, layout.cp, layout.tp)
        self._groups = {}
        for name, axes in _AXES.items():
            size = np.prod([grid.shape[axis] for axis in axes])
            members = np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, size)
            self._groups[name], _ = dist.new_subgroups_by_enumeration(members.tolist())

    def group(self, axis: str) -> Any:
        return self._groups[axis]

    def size(self, axis: str) -> int:
        return int(self.group(axis).size())

    def rank(self, axis: str) -> int:
        return int(self.group(axis).rank())

    def is_pipeline_last_stage(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if not (question := _QUESTION.fullmatch(name)):
            raise AttributeError(f"mpu.{name} is not modelled")
        return functools.partial(self._answer, question[1], question[2])

    def _answer(self, axis: str, what: str, with_context_parallel: bool = False) -> Any:
        return getattr(self, what)("data_and_context" if with_context_parallel else axis)


mpu = Mpu()

"""verl's expert loader for Ascend corrupts a square w13_weight. Runs on a CPU, without vLLM.

It transposes the parameter whenever its second axis has the hidden size. For a square, that holds at every shard.
"""

import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import verl

# The package around this file insists on vLLM, which the function does not use.
patches = runpy.run_path(str(Path(verl.__file__).parent / "utils/vllm/npu_vllm_patch.py"))


@patches["vllm_v013_weight_loader_method_wrapper"]
def load(layer: Any, param: Any, weight: torch.Tensor, name: str, shard: str, expert: int, *_: Any) -> None:
    """As vLLM does: the gate fills the first half of an expert's rows, and up the second."""
    param.data[expert].chunk(2)[shard == "w3"].copy_(weight)


def loads_right(hidden: int, expert_size: int) -> bool:
    gate, up = torch.randn(2, expert_size, hidden)
    w13 = torch.nn.Parameter(torch.zeros(1, hidden, 2 * expert_size), requires_grad=False)  # as the kernels keep it
    for shard, weight in {"w1": gate, "w3": up}.items():
        load(SimpleNamespace(hidden_size=hidden), w13, weight, "w13_weight", shard, 0)
    return torch.equal(w13[0], torch.cat([gate, up]))


right = {size: loads_right(8, size) for size in (3, 4)}
print(f"with hidden size 8, the experts load right, by their size: {right}")
raise SystemExit(not all(right.values()))

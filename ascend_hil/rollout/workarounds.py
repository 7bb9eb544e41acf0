"""Each undoes one known defect in an engine's worker, and nothing else. Only ranks import this.

These defects leave old memory in use, so no reference can predict their result. Without them, it must be right.
"""

from collections.abc import Callable
from typing import Any

import torch


def _restore_expert_ids_on_waking(worker: Any) -> None:
    from vllm_ascend.ops.fused_moe.moe_comm_method import MoECommType, get_moe_comm_method

    wake_up, table = worker.wake_up, get_moe_comm_method(MoECommType.ALLTOALL).token_dispatcher.expert_ids_per_ep_rank
    saved = table.cpu()

    def wake_up_and_restore(tags: list[str] | None = None) -> None:
        wake_up(tags)
        if tags is None or "weights" in tags:
            table.copy_(saved)

    worker.wake_up = wake_up_and_restore


def _cancel_the_transpose_of_a_square(worker: Any) -> None:
    from vllm.model_executor.layers.fused_moe import FusedMoE

    load = FusedMoE.weight_loader

    def transpose_and_load(layer: Any, parameter: torch.Tensor, *args: Any, **options: Any) -> Any:
        if parameter.shape[1] == parameter.shape[2]:
            parameter.data = parameter.data.transpose(1, 2)  # verl transposes it back
        return load(layer, parameter, *args, **options)

    FusedMoE.weight_loader = transpose_and_load


WORKAROUNDS: dict[str, Callable[[Any], None]] = {
    "expert-ids": _restore_expert_ids_on_waking,
    "square-experts": _cancel_the_transpose_of_a_square,
}

"""verl's Megatron engine on Ascend, and where releases of megatron-core differ. Only ranks import this."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import torch

from ascend_hil.errors import NotApplicable

# In this order: with MindSpeed imported before verl, verl 0.8.0 takes the node for a CUDA one. verl swallows a failure
# of the others, and later says only that it knows no such backend.
for _module in (
    "verl.workers.engine",
    "mindspeed.megatron_adaptor",
    "megatron.bridge",
    "verl.workers.engine.mindspeed",
    "verl.models.mcore.bridge",
):
    importlib.import_module(_module)

parallel_state = importlib.import_module("megatron.core.parallel_state")


@contextlib.contextmanager
def refusals_as_not_applicable() -> Iterator[None]:
    """Core 0.16 and MindSpeed's layer for it say that they lack packed sequences."""
    try:
        yield
    except NotImplementedError as error:
        if "GDN does not support packed sequence" not in str(error):
            raise
        raise NotApplicable(
            "this megatron-core's GatedDeltaNet refuses packed sequences", "0.18.2 takes them."
        ) from None
    except RuntimeError as error:
        if "THD (packed sequence) scenario only supports FLA" not in str(error):
            raise
        raise NotApplicable("MindSpeed's GatedDeltaNet refuses packed sequences", "It needs fla_npu.") from None


def summed_gradient(engine: Any, parameter: torch.nn.Parameter) -> torch.Tensor:
    """The distributed optimizer leaves each rank with only its own span of the sum. This joins the spans."""
    if not engine.engine_config.use_distributed_optimizer:
        return parameter.main_grad
    joined = torch.zeros_like(parameter.main_grad).flatten()
    for optimizer in getattr(engine.optimizer, "chained_optimizers", [engine.optimizer]):
        if parameter in getattr(optimizer, "model_param_gbuf_map", ()):
            span = optimizer._get_model_param_range_map(parameter)["param"]
            joined[span.start : span.end] = parameter.main_grad.flatten()[span.start : span.end]
    dense = getattr(parameter, "allreduce", True)
    group = parallel_state.get_data_parallel_group() if dense else parallel_state.get_expert_data_parallel_group()
    torch.distributed.all_reduce(joined, group=group)
    return joined.view_as(parameter)


def save_converted(engine: Any, folder: str) -> None:
    """The weights as a distributed checkpoint, as verl's scripts/converter_hf_to_mcore.py writes them."""
    (chunk,) = importlib.import_module("verl.utils.megatron_utils").unwrap_model(engine.module)
    importlib.import_module("megatron.core.dist_checkpointing").save(chunk.sharded_state_dict(), folder)


def distributed_weights_in(checkpoint: str) -> str:
    """Before 0.9.0, one folder held the weights and the optimizer's state."""
    utils = importlib.import_module("verl.utils.megatron_utils")
    return str(getattr(utils, "get_model_dist_checkpoint_path", utils.get_dist_checkpoint_path)(checkpoint))

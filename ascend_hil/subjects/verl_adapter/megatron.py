"""verl's Megatron engine on Ascend, and where releases of megatron-core differ. Only ranks import this."""

import contextlib
import importlib
import traceback
from collections.abc import Iterator
from typing import Any

import torch

from ascend_hil.subjects.features import CUT_DELTA_NET, PACKED_DELTA_NET, missing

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
    """Core 0.16 refuses packed sequences, and so does MindSpeed's layer for it. Core also refuses to cut a row."""
    try:
        yield
    except RuntimeError as error:
        if _refuses_packed_sequences(error):
            raise missing(PACKED_DELTA_NET) from error
        raise
    except AssertionError as error:
        if _refuses_context_parallelism(error):
            raise missing(CUT_DELTA_NET) from error
        raise


def _refuses_context_parallelism(error: AssertionError) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    validating = frame.f_globals["__name__"] == "megatron.core.transformer.transformer_config"
    lacks_it = not hasattr(importlib.import_module("megatron.core.ssm.gated_delta_net"), "tensor_a2a_cp2hp")
    return validating and lacks_it and getattr(frame.f_locals.get("self"), "context_parallel_size", 1) > 1


def _refuses_packed_sequences(error: RuntimeError) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if frame.f_locals.get("packed_seq_params") is None:
        return False
    if frame.f_globals["__name__"] == "mindspeed.core.ssm.gated_delta_net":
        return frame.f_globals["causal_conv1d"] is None  # fla_npu has that kernel
    return frame.f_globals["__name__"] == "megatron.core.ssm.gated_delta_net" and type(error) is NotImplementedError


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
    replicas = parallel_state.get_data_parallel_group(with_context_parallel=True)
    group = replicas if dense else parallel_state.get_expert_data_parallel_group()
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

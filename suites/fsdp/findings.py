"""What the FSDP rank programs return in addition to a trace."""

from dataclasses import dataclass

from ascend_hil.training.spec import Precision
from ascend_hil.training.trace import Tensors, Trace


@dataclass(frozen=True)
class Export:
    found: Tensors  # with experts stacked
    expected: Tensors  # gathered from the shards by our own code
    precision: Precision
    split_experts: bool


@dataclass(frozen=True)
class CheckpointRun:
    """The result of one process that saves or resumes."""

    trace: Trace
    draws: list[float]  # from the host's and the device's generators, just after the save or the load


@dataclass(frozen=True)
class EngineObservations:
    """What the engine did in one forward pass and one update."""

    patched_from: dict[str, str]  # by function of the model, the module that now supplies it
    passes: list[tuple[str, str]]  # of the first layer: the mode and the dtype
    idle_device_types: set[str]  # the device types of weights and optimizer moments, between calls
    share_held: float  # of all parameters, on this rank
    reduced_in_fp32: bool  # some gradient has more digits than bf16 holds
    buffers_in: set[str]  # the dtypes of the rotary frequencies

    @property
    def resting_on(self) -> set[str]:
        """The first name of `idle_device_types`."""
        return self.idle_device_types


Conduct = EngineObservations  # its first name

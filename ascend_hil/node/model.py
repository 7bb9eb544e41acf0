"""A node as probed. A simulated node is probed by the same code and gives the same types."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    memory_mb: int | None


@dataclass(frozen=True)
class Device:
    """One chip. An A3 card has two, which torch sees as two devices."""

    card: int  # npu-smi's NPU id, which `npu-smi -i` takes; need not start at 0
    chip: int  # the die within the card
    physical_id: int  # the N of /dev/davinciN and of ASCEND_VISIBLE_DEVICES
    logical_id: int  # position among the mounted chips: ASCEND_RT_VISIBLE_DEVICES and --devices take these
    name: str  # as npu-smi prints it, which is not the SoC name
    health: str
    memory_used_mb: int | None
    memory_total_mb: int | None
    processes: tuple[Process, ...] = ()


@dataclass(frozen=True)
class Node:
    generation: str  # a2, a3, a5 or other
    soc_name: str
    driver_version: str
    cann_version: str
    torch_npu_version: str
    architecture: str
    hostname: str
    devices: tuple[Device, ...]
    simulated: bool  # the fake declares itself here; checks and rank programs never read it
    profile: str | None = None  # the profile's name, on a simulated node

"""A node as probed, real or simulated, and whether a run may use each of its devices."""

from dataclasses import dataclass

# Idle chips show 3 to 5.5 GB in use. More is a job in another container, whose processes npu-smi does not list.
IDLE_MEMORY_MB = 6144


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


def is_busy(device: Device) -> bool:
    return bool(device.processes) or (device.memory_used_mb or 0) > IDLE_MEMORY_MB


def warns(device: Device) -> bool:
    return device.health.upper() == "WARNING"


def is_healthy(device: Device, named: bool = False) -> bool:
    """A user who names a device accepts its warning, which is the mildest of npu-smi's alarms."""
    return device.health.upper() == "OK" or (named and warns(device))


def is_free(device: Device) -> bool:
    return why_unusable(device) is None


def why_unusable(device: Device, named: bool = False) -> str | None:
    if not is_healthy(device, named):
        return f"its health is {device.health}"
    if device.processes:
        return "it is busy with " + ", ".join(f"process {each.pid} {each.name}".rstrip() for each in device.processes)
    if is_busy(device):
        return f"it is busy, with {device.memory_used_mb} MB in use"
    return None

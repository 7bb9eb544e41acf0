"""Whether a run may use a device. `doctor` and the pool both go by this."""

from ascend_hil.node.model import Device

# Idle chips show 3 to 5.5 GB in use. More is a job in another container, whose processes npu-smi does not list.
IDLE_MEMORY_MB = 6144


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

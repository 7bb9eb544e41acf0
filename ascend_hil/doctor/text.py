"""The diagnosis as people read it: the node, its devices, the findings, and the verdict last."""

from collections.abc import Iterator

from ascend_hil.doctor.devices import id_list, is_busy, is_free
from ascend_hil.doctor.diagnosis import is_ready
from ascend_hil.doctor.model import Facts, Finding
from ascend_hil.doctor.weights import weight_path
from ascend_hil.node.model import Device
from ascend_hil.text import columns, printable

_USERS_SHOWN = 3


def as_text(facts: Facts, findings: list[Finding]) -> str:
    blocks = [
        [] if "no-ascend" in facts.failures else columns(list(_summary(facts))),
        _device_table(facts),
        [line for finding in findings for line in _finding(finding)],
        [_verdict(facts, findings)],
    ]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def _summary(facts: Facts) -> Iterator[tuple[str, str]]:
    name = facts.soc_name or (facts.devices[0].name if facts.devices else None)
    kind = f"{facts.generation.upper().replace('OTHER', 'Other')} ({name})" if name else "unknown"
    yield "Node", f"SIMULATED {kind}" if facts.simulated else kind
    yield "Driver", facts.driver_version or "unknown"
    yield "CANN", facts.cann_version or "unknown"
    if facts.live:
        yield "torch", f"{facts.torch_version or 'not found'}, with torch_npu {facts.torch_npu_version or 'not found'}"
        yield "Mask", "not set" if facts.mask is None else f"{facts.mask!r}, leaving {id_list(facts.visible) or 'none'}"
        yield "/dev/shm", "unknown" if facts.shm_free_mb is None else f"{facts.shm_free_mb} MB free"
    yield "verl", facts.verl.version or f"{'not installed' if facts.live else 'unknown'}; judged as 0.9.1"
    choice = weight_path(facts)
    yield "Weight path", f"{choice.path}: {choice.reason}"


def _device_table(facts: Facts) -> list[str]:
    if not facts.devices:
        return []
    header = ("Device", "Card", "Chip", "Health", "Memory (MB)", "Used by")
    rows = [(str(d.logical_id), str(d.card), str(d.chip), d.health, _memory(d), _users(d)) for d in facts.devices]
    return columns([header, *rows])


def _memory(device: Device) -> str:
    return " / ".join("?" if mb is None else str(mb) for mb in (device.memory_used_mb, device.memory_total_mb))


def _users(device: Device) -> str:
    users = [f"{process.name or 'process'} ({process.pid})" for process in device.processes]
    if len(users) > _USERS_SHOWN:
        users[_USERS_SHOWN:] = [f"{len(users) - _USERS_SHOWN} more"]
    return ", ".join(users) or ("a job not listed here" if is_busy(device) else "-")


def _finding(finding: Finding) -> list[str]:
    return [f"{finding.level.upper():<8} {finding.problem.rstrip('.')}.", f"{'':<8} {finding.remedy}"]


def _verdict(facts: Facts, findings: list[Finding]) -> str:
    ready = is_ready(facts, findings)
    if ready is None:
        return "No error in this paste. Only `ascend-hil doctor` on the node itself can check its software."
    if not ready:
        return "Not ready for a run on hardware."
    free = id_list(filter(is_free, facts.visible)) or "none"
    return f"Ready{', but simulated' if facts.simulated else ''}. Free devices: {free}."

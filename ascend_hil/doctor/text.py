"""The diagnosis on one screen: the verdict, what to fix, the silent defects, and then the node."""

import itertools
from collections.abc import Iterator, Sequence

from ascend_hil.defects import KnownDefect
from ascend_hil.doctor.devices import id_list
from ascend_hil.doctor.diagnosis import OLDEST_VERL, is_ready, silent_defects, verl_is_too_old
from ascend_hil.doctor.model import Facts, NodeProblem, label_of
from ascend_hil.doctor.weights import weight_path
from ascend_hil.lab.settings import spell_devices
from ascend_hil.node.generations import OTHER
from ascend_hil.node.model import Device, is_busy, is_free
from ascend_hil.record.model import AREAS
from ascend_hil.text import columns, count, printable

_USERS_SHOWN = 3
_DEFECTS_SHOWN = 3
_LAYERS = {
    "Platform": ("driver", "cann", "torch", "torch-npu"),
    "Training": ("verl", "slime", "transformers", "megatron-core", "megatron-bridge", "mindspeed"),
    "Rollout": ("vllm", "vllm-ascend", "triton-ascend"),
}
_ALWAYS_SHOWN = (*_LAYERS["Platform"], "verl")


def as_text(facts: Facts, findings: list[NodeProblem]) -> str:
    defects = silent_defects(facts)
    blocks = [
        list(_verdict(facts, findings, defects)),
        list(_findings(findings)),
        list(_unmet(facts)),
        list(_defects(defects)),
        [] if "no-ascend" in facts.failures else columns(list(_summary(facts))),
        _device_table(facts),
    ]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def _verdict(facts: Facts, findings: list[NodeProblem], defects: Sequence[KnownDefect]) -> Iterator[str]:
    ready = is_ready(facts, findings)
    if ready is False:
        yield f"Not ready for a run on hardware: {count(_number(findings, 'error'), 'error')}."
        return
    cautions = [count(warnings, "warning")] if (warnings := _number(findings, "warning")) else []
    if defects:
        cautions.append(f"{count(len(defects), 'known defect')} that can make training wrong without an error")
    opening = "No error in this paste" if ready is None else "Ready (simulated)" if facts.simulated else "Ready"
    yield f"{opening}, but it has {', and '.join(cautions)}." if cautions else f"{opening}."
    if areas := [area for area in AREAS if any(area in each.areas for each in facts.unmet)]:
        yield f"These areas cannot run: {', '.join(areas)}."
    if ready:
        yield f"Free devices: {id_list(filter(is_free, facts.visible)) or 'none'}."
    else:
        yield "Only `ascend-hil doctor` on the node itself can show that it is ready."
    if not any(subject.name == "verl" for subject in facts.subjects):
        yield "verl's release is not known, so its known defects were not looked up."
    elif verl_is_too_old(facts):
        yield f"verl is older than {OLDEST_VERL}, so its defects are not known."


def _number(findings: list[NodeProblem], level: str) -> int:
    return sum(finding.level == level for finding in findings)


def _findings(findings: list[NodeProblem]) -> Iterator[str]:
    for finding in findings:
        yield f"{finding.level.upper():<8} {finding.problem.rstrip('.')}."
        yield f"{'':<8} {finding.remedy}"


def _unmet(facts: Facts) -> Iterator[str]:
    for each in facts.unmet:
        areas = ", ".join([*each.areas, *(f"part of {area}" for area in each.part_of)])
        yield f"{'NOT RUN':<8} {areas}: {each.cause}."
        yield f"{'':<8} {each.remedy}"


def _defects(defects: Sequence[KnownDefect]) -> Iterator[str]:
    for defect in defects[:_DEFECTS_SHOWN]:
        yield f"{'SILENT':<8} {defect.id}: {defect.title}."
    if defects:
        more = f"And {len(defects) - _DEFECTS_SHOWN} more. " if len(defects) > _DEFECTS_SHOWN else ""
        yield f"{'':<8} {more}Workarounds: `ascend-hil defects ID`. Which your job meets: `ascend-hil recipe`."


def _summary(facts: Facts) -> Iterator[tuple[str, str]]:
    yield "Node", f"SIMULATED {_kind(facts)}" if facts.simulated else _kind(facts)
    for layer, names in _LAYERS.items():
        shown = (name for name in names if name in (*_ALWAYS_SHOWN, *facts.versions, *facts.conflicts))
        if line := ", ".join(f"{label_of(name)} {_version(facts, name)}" for name in shown):
            yield layer, line
    if facts.live or facts.mask is not None:
        leaving = f", leaving {id_list(facts.visible) or 'none'}" if facts.devices else ""
        yield "Mask", "not set" if facts.mask is None else f"{facts.mask!r}{leaving}"
    if facts.live:
        yield "/dev/shm", "unknown" if facts.shm_free_mb is None else f"{facts.shm_free_mb} MB free"
    choice = weight_path(facts)
    yield "Weight path", f"{choice.path}{'' if facts.verl.version else ' (for verl 0.9.1)'}: {choice.reason}"


def _kind(facts: Facts) -> str:
    if name := facts.soc_name or (facts.devices[0].name if facts.devices else None):
        return f"{'Other' if facts.generation == OTHER else facts.generation.upper()} ({name})"
    return f"{facts.named_generation.upper()} (as the text says)" if facts.named_generation else "unknown"


def _version(facts: Facts, name: str) -> str:
    if name in facts.conflicts:
        return f"{' or '.join(facts.conflicts[name])}?"
    return facts.versions.get(name) or ("not found" if facts.live else "unknown")


def _device_table(facts: Facts) -> list[str]:
    """Neighbours in the same state share a row."""
    if not facts.devices:
        return []
    groups = itertools.groupby(facts.devices, key=lambda device: (device.health, is_busy(device)))
    header = ("Device", "Card", "Health", "Most memory (MB)", "Used by")
    return columns([header, *(_row(list(devices)) for _, devices in groups)])


def _row(devices: list[Device]) -> tuple[str, ...]:
    fullest = max(devices, key=lambda device: device.memory_used_mb or 0)
    memory = " / ".join("?" if mb is None else str(mb) for mb in (fullest.memory_used_mb, fullest.memory_total_mb))
    ids, cards = spell_devices([it.logical_id for it in devices]), spell_devices(list({it.card for it in devices}))
    return ids, cards, fullest.health, memory, _users(devices)


def _users(devices: list[Device]) -> str:
    users = list(dict.fromkeys(f"{each.name or 'process'} ({each.pid})" for d in devices for each in d.processes))
    if len(users) > _USERS_SHOWN:
        users[_USERS_SHOWN:] = [f"{len(users) - _USERS_SHOWN} more"]
    if any(is_busy(device) and not device.processes for device in devices):
        users.append("a job not listed here")
    return ", ".join(users) or "-"

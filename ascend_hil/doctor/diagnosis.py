"""Every finding about a node, worst first, and the whole as JSON."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, get_args

from ascend_hil.doctor import companions, devices, doubts, hccl_files, software, variables, weights
from ascend_hil.doctor.components import COMPONENTS
from ascend_hil.doctor.model import Facts, Level, NodeProblem
from ascend_hil.doctor.silent import silent_defects


def _failures(facts: Facts) -> Iterator[NodeProblem]:
    for topic, error in facts.failures.items():
        yield NodeProblem("error", topic, error.cause, error.remedy)


RULES: tuple[Callable[[Facts], Iterator[NodeProblem]], ...] = (
    _failures,
    doubts.doubt_findings,
    devices.generation_findings,
    devices.health_findings,
    devices.occupancy_findings,
    devices.mask_findings,
    devices.count_findings,
    devices.paste_findings,
    software.cann_findings,
    software.pairing_findings,
    companions.companion_findings,
    variables.variable_findings,
    software.port_findings,
    hccl_files.hccl_file_findings,
    weights.card_findings,
    weights.ipc_findings,
    weights.shm_findings,
)


def diagnose(facts: Facts) -> list[NodeProblem]:
    findings = (finding for rule in RULES for finding in rule(facts))
    return sorted(findings, key=lambda finding: get_args(Level).index(finding.level))


def is_ready(facts: Facts, findings: list[NodeProblem]) -> bool | None:
    """None for a paste without errors: it cannot show that the software loads, so it cannot prove a node ready."""
    if any(finding.level == "error" for finding in findings):
        return False
    return True if facts.live else None


def as_json(facts: Facts, findings: list[NodeProblem]) -> dict[str, Any]:
    return {
        "source": "node" if facts.live else "paste",
        "simulated": facts.simulated,
        "ready": is_ready(facts, findings),
        "generation": facts.generation,
        "soc_name": facts.soc_name,
        "architecture": facts.architecture,
        **{f"{name.replace('-', '_')}_version": facts.versions.get(name) for name in COMPONENTS},
        "conflicts": facts.conflicts,
        "mask": facts.mask,
        "shm_free_mb": facts.shm_free_mb,
        "weight_path": dataclasses.asdict(weights.weight_path(facts)),
        "devices": [
            dataclasses.asdict(device) | {"visible": device in facts.visible, "busy": devices.is_busy(device)}
            for device in facts.devices
        ],
        "findings": [dataclasses.asdict(finding) for finding in findings],
        "cannot_run": [dataclasses.asdict(each) for each in facts.unmet],
        "silent_defects": [{"id": defect.id, "title": defect.title} for defect in silent_defects(facts)],
    }

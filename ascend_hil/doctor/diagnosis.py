"""Every finding about a node, the silent defects of its stack, and the whole as JSON."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, get_args

from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.doctor import devices, software, variables, weights
from ascend_hil.doctor.model import COMPONENTS, Facts, Level, NodeProblem, label_of
from ascend_hil.node.generations import GENERATIONS, OTHER
from ascend_hil.node.model import is_busy
from ascend_hil.paths import root
from ascend_hil.subjects.versions import in_range
from ascend_hil.text import one_line

_HOW_TO_ASK = {"driver": "npu-smi info", "cann": "cat $ASCEND_HOME_PATH/*-linux/ascend_toolkit_install.info"}
OLDEST_VERL = "0.7.1"  # that the known defects were tried on
_GENERATION = re.compile(rf"\[({'|'.join(GENERATIONS)})\b")


def conflict_findings(facts: Facts) -> Iterator[NodeProblem]:
    for name, answers in facts.conflicts.items():
        label = label_of(name) if name in COMPONENTS else name
        problem = f"the text gives {label} as {' and as '.join(one_line(each, 60) or 'empty' for each in answers)}"
        yield NodeProblem("warning", "conflict", problem, f"Which one does the job use? Ask for `{_command(name)}`.")
    for other in facts.set_aside:
        problem = f"{label_of(other.name)} {other.version} was not taken: it comes from {other.hint}"
        yield NodeProblem(
            "note", "conflict", problem, f"Is that the one that the job uses? `{_command(other.name)}` tells."
        )


def _failures(facts: Facts) -> Iterator[NodeProblem]:
    for topic, error in facts.failures.items():
        yield NodeProblem("error", topic, error.cause, error.remedy)


RULES: tuple[Callable[[Facts], Iterator[NodeProblem]], ...] = (
    _failures,
    conflict_findings,
    devices.generation_findings,
    devices.health_findings,
    devices.occupancy_findings,
    devices.mask_findings,
    devices.count_findings,
    devices.paste_findings,
    software.cann_findings,
    software.pairing_findings,
    software.companion_findings,
    variables.variable_findings,
    software.port_findings,
    software.hccl_file_findings,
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
            dataclasses.asdict(device) | {"visible": device in facts.visible, "busy": is_busy(device)}
            for device in facts.devices
        ],
        "findings": [dataclasses.asdict(finding) for finding in findings],
        "cannot_run": [dataclasses.asdict(each) for each in facts.unmet],
        "silent_defects": [{"id": defect.id, "title": defect.title} for defect in silent_defects(facts)],
    }


def silent_defects(facts: Facts) -> list[KnownDefect]:
    """Those that the versions are sure to have, worst first."""
    subjects = [each for each in facts.subjects if each.name != "verl" or not verl_is_too_old(facts)]
    present = (each for each in load_defects(root() / "suites") if each.present_in(subjects))
    return sorted((each for each in present if each.summary().changes_results and _reaches(each, facts)), key=_rank)


def verl_is_too_old(facts: Facts) -> bool:
    """A range such as `<0.9.0` was never tried on such a release, which may lack the code altogether."""
    return in_range(facts.verl.version, f"<{OLDEST_VERL}") is True


def _command(name: str) -> str:
    return _HOW_TO_ASK.get(name) or (f"pip show {name}" if name in COMPONENTS else f"echo ${name}")


def _reaches(defect: KnownDefect, facts: Facts) -> bool:
    """A defect that shows only in the checks of other generations does not."""
    named = [_GENERATION.search(check) for check in defect.checks]
    return facts.generation == OTHER or any(not each or each[1] == facts.generation for each in named)


def _rank(defect: KnownDefect) -> tuple[object, ...]:
    """As everywhere, except that those with a priority lead their exposure: the screen has room for only a few."""
    kind, *rest = defect.summary().rank
    return kind, defect.priority or math.inf, *rest

"""Invented run records, for the tests of the gate and the pages. Nothing here was measured."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ascend_hil.defects import load_defects
from ascend_hil.errors import Cause, Excuse
from ascend_hil.gate.must_pass import OUR_LIST, RequiredCheck, load_must_pass
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.node.model import Device, Node
from ascend_hil.paths import root
from ascend_hil.record.model import (
    FAILURES,
    Check,
    Defect,
    Measurement,
    Needs,
    Outcome,
    Place,
    Raise,
    Run,
    Stack,
    Subject,
)
from ascend_hil.record.store import save_run

SOC_NAMES = {"a2": "Ascend910B3", "a3": "Ascend910_9392", "a5": "Ascend950DT_9582"}
VERL = Subject("verl", "0.9.1", "/src/verl", commit="1" * 40, dirty=False)
STAND_IN = Subject("transformers", "5.4.0", "/site", stand_in_for="c" * 40)
SILENT = Defect("leak", "Packed sequences leak into each other", "silent", True, "Turn packing off.", "verl 9.9")
CRASH = Defect("crash", "An empty bucket raises", "crash", True, "Send one tensor.", link="https://example.org/1")
_TESTS = (
    ("identity", "names", "quick", Needs(mocked=True)),
    ("ipc", "handle", "quick", Needs()),
    ("runtime", "memory", "standard", Needs(hardware=True)),
    ("fsdp", "step", "standard", Needs(devices=2)),
    ("fsdp", "long", "full", Needs(devices=4)),
    ("transfer", "slime", "standard", Needs(optional=("slime",))),
    ("cluster", "collective", "standard", Needs(cluster=True)),
)
ENTRIES = [
    RequiredCheck(f"suites/{area}/test_{area}.py::test_{name}[{generation}]", generation, area, level, needs)
    for generation in GENERATIONS
    for area, name, level, needs in _TESTS
]


def node(generation: str, simulated: bool = True) -> Node:
    devices = tuple(Device(n, 0, n, n, "Ascend", "OK", 3000, 65536) for n in range(8))
    return Node(generation, SOC_NAMES[generation], "24.1.0.3", "9.0.0", "2.9.0", "aarch64", "lab-7", devices, simulated)


def simulated_run(entries: Sequence[RequiredCheck] = ENTRIES, **changes: Any) -> Run:
    """All three generations, with every check passed that a simulated node can run."""
    return _run("simulated", [node(name) for name in GENERATIONS], entries, changes)


def full_size_run(**changes: Any) -> Run:
    """A simulated run of the real must-pass list, in which each real open defect shows in one check a generation."""
    run = simulated_run(load_must_pass(OUR_LIST), **changes)
    defects = [defect for defect in load_defects(root() / "suites") if defect.open]
    run.defects = tuple(defect.summary() for defect in defects)
    for generation in GENERATIONS:
        own = [check for check in run.checks if check.generation == generation]
        for defect in defects:
            if check := next((c for c in own if c.outcome is Outcome.PASSED and defect.shows_in(c.id)), None):
                check.outcome, check.defect = Outcome.KNOWN_DEFECT, defect.id
    return run


def lab_run(generation: str, **changes: Any) -> Run:
    entries = [entry for entry in ENTRIES if entry.generation == generation]
    return _run(f"lab-{generation}", [node(generation, simulated=False)], entries, changes)


def with_result(run: Run, part_of_id: str, outcome: Outcome | None, **changes: Any) -> Run:
    """A copy in which the matching checks ended otherwise. None deselects them."""
    assert any(part_of_id in check.id for check in run.checks), part_of_id
    if outcome in FAILURES and "measurements" not in changes:
        changes.setdefault("raised", Raise("AssertionError", "suites/sample.py:test_sample"))
    checks = []
    for check in run.checks:
        if part_of_id not in check.id:
            checks.append(check)
        elif outcome is not None:
            checks.append(dataclasses.replace(check, outcome=outcome, **changes))
    return with_checks(run, checks)


def with_checks(run: Run, checks: Sequence[Check]) -> Run:
    """A copy that planned just these."""
    return dataclasses.replace(run, checks=list(checks), plan=tuple(check.id for check in checks))


def saved(run: Run, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    save_run(run, folder)
    return folder


def _run(name: str, nodes: list[Node], entries: Sequence[RequiredCheck], changes: dict[str, Any]) -> Run:
    started = time.time() - 3600
    run = Run(name, "0.1.0", "2" * 40, started, ("--level", "full"), "full", ended=started + 60, complete=True)
    run.nodes, run.subjects, run.stack, run.defects = tuple(nodes), (VERL,), Stack("current", False), (SILENT, CRASH)
    run.checks = [_check(entry, nodes[0].simulated, started) for entry in entries]
    run = dataclasses.replace(run, **changes)
    return with_checks(run, run.checks)


def _check(entry: RequiredCheck, simulated: bool, started: float) -> Check:
    name = entry.id.partition("::test_")[2].partition("[")[0]
    check = Check(entry.id, f"The {name} check", "It keeps its promise.", entry.generation, entry.area, entry.level)
    check.needs, check.started, check.duration, check.reproduce = entry.needs, started, 0.25, f"pytest '{entry.id}'"
    if entry.needs.cluster or (entry.needs.hardware and simulated):
        excuse = Excuse(Cause.NO_CLUSTER if entry.needs.cluster else Cause.NO_HARDWARE)
        return dataclasses.replace(check, outcome=Outcome.SKIPPED, message="needs more than this node", excuse=excuse)
    if entry.area == "fsdp":
        series = tuple((1 + token * 7 % 10) / 1e6 for token in range(48))
        check.measurements = (
            Measurement("log-probability error", 1e-5, 1e-4, where="token 7", series=series, place=Place(token=7)),
        )
    on_hardware = not simulated and not entry.needs.mocked and entry.needs.devices > 0
    return dataclasses.replace(check, outcome=Outcome.PASSED, hardware=on_hardware)

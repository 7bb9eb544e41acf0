"""What a run's results depend on, apart from the versions of the code: its node, its model, and what is installed."""

from collections.abc import Collection, Iterable

from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.record.model import Run
from ascend_hil.subjects.packages import published_name
from ascend_hil.text import Phrase

Conditions = dict[str, str]  # by the name of each
# Not the host's name or its devices: a run may be completed on another machine of the same kind.
_OF_A_NODE = {
    "the chip": "soc_name",
    "the driver": "driver_version",
    "CANN": "cann_version",
    "torch_npu": "torch_npu_version",
    "the architecture": "architecture",
}


def node_and_model(run: Run, generation: str) -> Conditions:
    nodes = [node for node in run.nodes if node.generation == generation]
    facts = {name: " and ".join(sorted({getattr(node, key) for node in nodes})) for name, key in _OF_A_NODE.items()}
    kind = "simulated" if any(node.simulated for node in nodes) else "hardware"
    return {"the node": kind, **facts, "the model": run.model or "tiny"}


def conditions_of(run: Run, generation: str, optional: Collection[str]) -> Conditions:
    """An `optional` subject may be installed between two runs, to cover its checks."""
    installed = {subject.name: "installed" for subject in run.subjects if subject.name not in optional}
    software = {"Python": run.python or "unknown", "the stack": run.stack.name if run.stack else "unknown"}
    return node_and_model(run, generation) | software | installed


def optional_subjects(must_pass: Iterable[RequiredCheck]) -> set[str]:
    return set(map(published_name, {name for entry in must_pass for name in entry.needs.optional}))


def differences(one: Conditions, other: Conditions) -> list[str]:
    pairs = {name: (one.get(name, "absent"), other.get(name, "absent")) for name in one | other}
    return [differs(name, (old, new)) for name, (old, new) in pairs.items() if old != new]


def differs(name: str, values: Iterable[str]) -> str:
    return Phrase("{name} differs between the runs: {values}", name=name, values=", ".join(values))

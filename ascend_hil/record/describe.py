"""The wording for parts of a record that the gate and the reports share."""

from collections.abc import Iterable
from enum import StrEnum

from ascend_hil.node.model import Node
from ascend_hil.record.model import Check, Defect, Difference, Exposure, Measurement, Outcome
from ascend_hil.text import Phrase, figure, one_line, translatable

WHO_MEETS = {
    Exposure.DEFAULT: "Met with default settings, or by upstream's own scripts",
    Exposure.OPTION: "Met only with certain options or models",
    Exposure.LATENT: "Met by no known job today",
}


class NodeKind(StrEnum):
    """What the nodes of one generation were."""

    SIMULATED = "simulated"
    HARDWARE = "hardware"
    BOTH = "hardware and simulated"
    NOT_PROBED = "not probed"

    @property
    def any_simulated(self) -> bool:
        return self in (NodeKind.SIMULATED, NodeKind.BOTH)

    @property
    def any_hardware(self) -> bool:
        return self in (NodeKind.HARDWARE, NodeKind.BOTH)


def words(outcome: Outcome) -> str:
    return outcome.value.replace("_", " ")


def node_kind(nodes: Iterable[Node], generation: str) -> NodeKind:
    simulated = {node.simulated for node in nodes if node.generation == generation}
    if len(simulated) == 1:
        return NodeKind.SIMULATED if True in simulated else NodeKind.HARDWARE
    return NodeKind.BOTH if simulated else NodeKind.NOT_PROBED


def describe_measurement(measurement: Measurement) -> str:
    text = f"{figure(measurement.value)} {measurement.unit}".rstrip()
    if measurement.limit is not None:
        text += f" (limit {figure(measurement.limit)})"
    return f"{text} at {measurement.where}" if measurement.where else text


def describe_breaches(breaches: Iterable[Measurement]) -> str:
    return "; ".join(f"{breach.name} is {describe_measurement(breach)}" for breach in breaches)


def severity(defect: Defect) -> str:
    effect = defect.severity
    if defect.silent:
        effect = "changes no result today" if defect.latent else "silently changes results"
    if defect.seen_in == "upstream":
        return effect
    return Phrase("{effect}; seen only with a stand-in", effect=translatable(effect))


def message_lines(check: Check) -> list[str]:
    """Without pytest's expansion of each part of an assertion, which the traceback has."""
    return [line for line in check.message.splitlines() if line.strip() and not line.startswith(" +  ")]


def cause(check: Check) -> str:
    """The message in one line. A known defect is named in the first, and reads the same in all its checks."""
    if check.explained_by:
        return Phrase("explained by {check}", check=one_line(check.explained_by))
    lines = message_lines(check)
    return one_line(" ".join(lines[:1] if check.defect else lines))


def describe_breach(breach: Measurement) -> str:
    """Its line in a failure's message. Users' waivers quote this wording, so it must not change."""
    value = "not finite" if breach.value is None else f"{breach.value:.3g}"
    where = f" at {breach.where}" if breach.where else ""
    return f"{breach.name} is {value}{where}; the limit is {breach.limit:.3g} {breach.unit}".rstrip()


def describe_difference(difference: Difference) -> str:
    return f"{difference.name}: {difference.found}, where the simulated device has {difference.simulated}"

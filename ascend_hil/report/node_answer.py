"""Is this node ready? The top of a lab run's page, and its rows for each device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ascend_hil.gate.readiness import judge_node
from ascend_hil.lab.settings import spell_devices
from ascend_hil.record.describe import describe_difference
from ascend_hil.record.model import Check, DeviceResult, Run
from ascend_hil.record.rule import requirements_of
from ascend_hil.report import facts
from ascend_hil.report.answer import Answer, Ruling, blockers_of, caveats, gap_lines, silent_warning
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.text import one_line


@dataclass(frozen=True)
class DeviceRow:
    generation: str
    ids: str
    tone: str  # good, warn or bad
    state: str
    details: str


def node_answer(run: Run, lang: Language = ENGLISH) -> Answer:
    judgement = judge_node(run)
    if not any(node.simulated for node in run.nodes):
        question = lang("Is this node ready?")
    elif len(facts.generations(run.checks)) > 1:
        question = lang("Are these simulated nodes ready?")
    else:
        question = lang("Is this simulated node ready?")
    areas = len(requirements_of(run))
    met = areas - len(judgement.unmet)
    grounds = lang("{met} of {areas} passed at level quick", met=met, areas=lang.count(areas, "area"))
    but = silent_warning(judgement.verdict, len(facts.silent_defects([run])), lang)
    versions = (f"{each.name} {each.version}" for each in run.subjects if each.name in ("verl", "transformers"))
    return Answer(
        one_line(", ".join(dict.fromkeys(node.soc_name for node in run.nodes)), 80) or lang("Unknown candidate"),
        one_line("; ".join([*dict.fromkeys(node.hostname for node in run.nodes), *versions]), 200),
        ruling=Ruling(question, judgement.verdict, grounds, but, gap_lines(judgement.findings, lang)),
        blockers=blockers_of([run], judgement, lang),
        notes=tuple(caveats([run], lang)),
    )


def device_rows(checks: Sequence[Check], lang: Language = ENGLISH) -> list[DeviceRow]:
    """One for each device, from its worst attempt. With several generations, devices that did alike share a row."""
    results: dict[tuple[str, int], list[DeviceResult]] = defaultdict(list)
    for check in checks:
        for device in check.devices:
            results[check.generation, device.logical_id].append(device)
    several = len({generation for generation, _ in results}) > 1
    alike: dict[tuple[str, int, tuple[str, str, str]], list[int]] = defaultdict(list)
    for (generation, logical_id), attempts in results.items():
        worst = max(attempts, key=lambda device: (bool(device.problem), bool(device.not_tried)))
        alike[generation, 0 if several else logical_id, _describe(worst, lang)].append(logical_id)
    return [DeviceRow(generation, spell_devices(ids), *state) for (generation, _, state), ids in alike.items()]


def differences(checks: Sequence[Check]) -> dict[str, list[str]]:
    """Each difference from the simulation, with the checks that found it."""
    found = defaultdict(list)
    for check in checks:
        for difference in check.differences:
            found[describe_difference(difference)].append(check.id)
    return dict(found)


def _describe(device: DeviceResult, lang: Language) -> tuple[str, str, str]:
    if device.problem:
        return "bad", lang("BAD"), one_line(device.problem)
    if device.not_tried:
        return "warn", lang("not tried"), one_line(device.not_tried)
    return "good", lang("works"), ", ".join(map(lang.phrase, device.passed))

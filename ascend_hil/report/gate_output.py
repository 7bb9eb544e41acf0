"""The gate's decision, as a document for people and as JSON."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ascend_hil.gate.decision import Decision, GenerationVerdict
from ascend_hil.gate.waivers import WaiverUse
from ascend_hil.record.findings import Objection, Topic, Verdict, harm_of
from ascend_hil.record.model import Run
from ascend_hil.report import facts
from ascend_hil.report.document import Block, Item, Section, Table
from ascend_hil.text import count, moment, some
from ascend_hil.validation import to_json

HEADINGS = {
    Verdict.FAIL: "Failures",
    Verdict.TOO_LITTLE_EVIDENCE: "Missing evidence",
    Verdict.PASS_WITH_WAIVERS: "Waived",
    Verdict.PASS: "Shown, and allowed by the policy",
}
ROUTINE = (Topic.OPEN_DEFECT, Topic.UNMET_DEFECT, Topic.EXCUSE)  # a passing run has these by the dozen
_CONCERNS = {"broad_waiver": "broad", "long_waiver": "long-lasting"}
_IDS_LISTED = 3


def decision_json(decision: Decision, runs: Sequence[Run]) -> dict[str, Any]:
    keys = (
        "id",
        "started",
        "complete",
        "level",
        "suite_version",
        "suite_commit",
        "model",
        "stack",
        "nodes",
        "subjects",
    )
    described = [{key: to_json(getattr(run, key)) for key in keys} for run in runs]
    return {"format": "ascend-hil-gate", "format_version": 1, **to_json(decision), "runs": described}


def decision_document(decision: Decision, runs: Sequence[Run]) -> list[Block]:
    found = worst_first(across_generations(decision))
    failures, gaps, waived, shown = (
        Section(heading, [_finding(finding, names) for finding, names in found if finding.at_best is at_best])
        for at_best, heading in HEADINGS.items()
    )
    waivers = Section("Waivers", [_waiver(use) for use in sorted(decision.waivers, key=lambda use: not use.concerns)])
    return [failures, gaps, verdict_table(decision), waived, waivers, shown, Section("Evidence", _evidence(runs))]


def worst_first(found: Sequence[tuple[Objection, str]]) -> list[tuple[Objection, str]]:
    """Failed checks come before known defects, and what is wrong with a whole run before its single checks."""
    return sorted(
        found, key=lambda pair: (pair[0].at_best.rank, pair[0].topic is not Topic.FAILURE, bool(pair[0].checks))
    )


def verdict_table(decision: Decision) -> Table:
    rows = [
        (
            own.generation.upper(),
            own.verdict.value,
            own.node,
            f"{own.passed} of {own.required}",
            str(own.passed_on_hardware),
        )
        for own in decision.generations
    ]
    return Table(("Generation", "Verdict", "Node", "Required checks passed", "On hardware"), rows)


def headline(decision: Decision) -> str:
    names = ", ".join(own.generation.upper() for own in decision.generations)
    base = f", against the base run {decision.base}" if decision.base else ""
    simulated = " (simulated)" if any(own.node.any_simulated for own in decision.generations) else ""
    names += f" and {count(len(decision.policy.recipes), 'recipe')}" if decision.policy.recipes else ""
    return f"Policy {decision.policy.name} for {names}{base}: {decision.verdict.value}{simulated}{caution(decision)}"


def caution(decision: Decision) -> str:
    concerns = [concern for use in decision.waivers for concern in use.concerns]
    kinds = Counter((_CONCERNS[concern.key], concern.refused) for concern in concerns)
    told = [f"{count(n, f'{kind} waiver')}{' refused' if refused else ''}" for (kind, refused), n in kinds.items()]
    return f"; note {', '.join(told)}" if told else ""


def across_generations(decision: Decision) -> list[tuple[Objection, str]]:
    """Each cause once, with the generations that it affects. Defects come last, by their harm."""
    causes: dict[Objection, tuple[list[str], list[str]]] = {}
    for own in decision.generations:
        for finding in own.findings:
            names, checks = causes.setdefault(dataclasses.replace(finding, checks=()), ([], []))
            names.append(own.generation.upper())
            checks.extend(finding.checks)
    return [
        (dataclasses.replace(cause, checks=tuple(checks)), ", ".join(names))
        for cause, (names, checks) in sorted(causes.items(), key=lambda item: harm_of(item[0]))
    ]


def unmet_defects(generations: Iterable[GenerationVerdict]) -> set[str]:
    """The ids of the silent defects that none of the policy's recipes can meet, on any of these."""
    found = [(each.defect.id, each.topic) for own in generations for each in own.findings if each.defect]
    return {name for name, _ in found} - {name for name, topic in found if topic is not Topic.UNMET_DEFECT}


def describe_finding(finding: Objection) -> str:
    number = f" ({count(len(finding.checks), 'check')})" if finding.checks else ""
    return f"{finding.kind}{number}: {finding.text}".removesuffix(": ")


def describe_waiver(use: WaiverUse) -> str:
    waiver = use.waiver
    subject = waiver.defect or ", ".join(some(waiver.checks, _IDS_LISTED))
    concerns = f" ({'; '.join(concern.text for concern in use.concerns)})" if use.concerns else ""
    return f"{use.state.value}{concerns}: {subject} on {', '.join(waiver.generations).upper()}"


def _finding(finding: Objection, generations: str) -> Item:
    routine = finding.topic in ROUTINE
    return Item(f"{generations}: {describe_finding(finding)}", [] if routine else some(finding.checks, _IDS_LISTED))


def _waiver(use: WaiverUse) -> Item:
    waiver = use.waiver
    return Item(describe_waiver(use), [waiver.reason, f"{waiver.owner}, until {waiver.expires}, {waiver.link}"])


def _evidence(runs: Sequence[Run]) -> list[Item]:
    nodes = (f"{node.generation.upper()}: {facts.describe_node(node)}" for run in runs for node in run.nodes)
    subjects = (f"{s.name} {facts.describe_subject(s)}" for run in runs for s in run.subjects)
    return [
        Item("Runs", some([f"{run.id}, {moment(run.started)}, level {run.level}" for run in runs], 10)),
        Item("Nodes", list(dict.fromkeys(nodes))),
        Item("Subjects", list(dict.fromkeys(subjects))),
        Item("Models", list(dict.fromkeys(run.model or "tiny, built by the suite" for run in runs))),
    ]

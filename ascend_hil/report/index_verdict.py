"""The top of the index: what a reader needs at a glance."""

from collections.abc import Sequence

from markupsafe import Markup

from ascend_hil.gate.verdict import Decision, Finding, GenerationVerdict, Topic, Verdict
from ascend_hil.gate.waivers import WaiverState
from ascend_hil.record.model import Check, Outcome, Run
from ascend_hil.report import facts
from ascend_hil.report.gate_output import across_generations, describe_finding, describe_waiver
from ascend_hil.report.templates import macro
from ascend_hil.text import count, one_line

_TEMPLATE = "verdict.html"
_VERDICT_TONES = {
    Verdict.PASS: "good",
    Verdict.PASS_WITH_WAIVERS: "good",
    Verdict.TOO_LITTLE_EVIDENCE: "warn",
    Verdict.FAIL: "bad",
}
_OUTCOME_TONES = {Outcome.PASSED: "good", Outcome.KNOWN_DEFECT: "warn"} | dict.fromkeys(facts.BROKEN, "bad")
_MAX_FINDINGS = 30


def header(runs: Sequence[Run], decision: Decision) -> Markup:
    latest = max(runs, key=lambda run: run.started)
    simulated = {node.simulated for run in runs for node in run.nodes}
    return macro(_TEMPLATE, "header", runs, latest, decision, simulated, sum(not run.complete for run in runs))


def cards(runs: Sequence[Run], decision: Decision, pages: set[str]) -> Markup:
    shown = [(own, _VERDICT_TONES[own.verdict], _reasons(own), _soc_names(runs, own)) for own in decision.generations]
    return macro(_TEMPLATE, "cards", shown, pages, sorted(pages - {own.generation for own in decision.generations}))


def _soc_names(runs: Sequence[Run], own: GenerationVerdict) -> list[str]:
    return list(dict.fromkeys(node.soc_name for run in runs for node in run.nodes if node.generation == own.generation))


def _reasons(own: GenerationVerdict) -> list[tuple[str, str]]:
    """The text and the tone of each."""
    checks: dict[tuple[Verdict, str], set[str]] = {}
    for finding in own.findings:
        if finding.at_best is not Verdict.PASS or finding.checks:
            checks.setdefault((finding.at_best, finding.kind), set()).update(finding.checks)
    return [
        (f"{kind}: {count(len(ids), 'check')}" if ids else kind, "plain" if best.ships else _VERDICT_TONES[best])
        for (best, kind), ids in checks.items()
    ]


def areas(runs: Sequence[Run], checks: Sequence[Check]) -> Markup:
    generations = facts.generations(checks)
    nodes = [node for run in runs for node in run.nodes]
    header = ["Area", *(f"{name.upper()}, {facts.node_kind(nodes, name)}" for name in generations)]
    return macro(_TEMPLATE, "areas", header, generations, facts.by_area(checks), _OUTCOME_TONES)


def findings(decision: Decision, checks: Sequence[Check] = ()) -> Markup:
    """What the other sections do not already say. `checks` is accepted for earlier callers, and not needed."""
    found = [(finding, names) for finding, names in across_generations(decision) if not _has_own_section(finding)]
    found.sort(key=lambda pair: pair[0].at_best.rank)
    shown = [(names, _tone(f), one_line(describe_finding(f), 600), f.checks) for f, names in found[:_MAX_FINDINGS]]
    waivers = [(use.waiver, describe_waiver(use), use.state is WaiverState.USED) for use in decision.waivers]
    return macro(_TEMPLATE, "findings", shown, len(found[_MAX_FINDINGS:]), waivers)


def _has_own_section(finding: Finding) -> bool:
    return finding.topic is not Topic.OTHER


def _tone(finding: Finding) -> str:
    return "plain" if finding.at_best is Verdict.PASS else _VERDICT_TONES[finding.at_best]

"""The top of the index: what a reader needs at a glance."""

from collections.abc import Sequence

from markupsafe import Markup

from ascend_hil.gate.decision import Decision, GenerationVerdict
from ascend_hil.gate.waivers import WaiverState
from ascend_hil.record.describe import node_kind
from ascend_hil.record.findings import Objection, Topic, Verdict
from ascend_hil.record.model import Check, Outcome, Run
from ascend_hil.report import facts
from ascend_hil.report.answer import Answer
from ascend_hil.report.gate_output import across_generations, unmet_defects
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.rendering import macro
from ascend_hil.report.shipping import shipping_answer

_TEMPLATE = "verdict.html"
_VERDICT_TONES = {
    Verdict.PASS: "good",
    Verdict.PASS_WITH_WAIVERS: "good",
    Verdict.TOO_LITTLE_EVIDENCE: "warn",
    Verdict.FAIL: "bad",
}
_OUTCOME_TONES = {Outcome.PASSED: "good", Outcome.KNOWN_DEFECT: "warn"} | dict.fromkeys(facts.BROKEN, "bad")
_MAX_FINDINGS = 30


def top(runs: Sequence[Run], answer: Answer, decision: Decision | None, lang: Language = ENGLISH) -> Markup:
    latest = max(runs, key=lambda run: run.started)
    return macro("answer.html", "top", answer, runs, latest, decision and decision.decided, lang=lang)


def header(runs: Sequence[Run], decision: Decision) -> Markup:
    return top(runs, shipping_answer(runs, decision), decision)


def cards(runs: Sequence[Run], decision: Decision | None, pages: set[str], lang: Language = ENGLISH) -> Markup:
    verdicts = decision.generations if decision else ()
    shown = [(own, _VERDICT_TONES[own.verdict], _silent_defects(runs, own), _soc_names(runs, own)) for own in verdicts]
    undecided = sorted(pages - {own.generation for own in verdicts})
    return macro(_TEMPLATE, "cards", shown, decision and decision.policy.name, pages, undecided, lang=lang)


def _soc_names(runs: Sequence[Run], own: GenerationVerdict) -> list[str]:
    return list(dict.fromkeys(node.soc_name for run in runs for node in run.nodes if node.generation == own.generation))


def _silent_defects(runs: Sequence[Run], own: GenerationVerdict) -> int:
    unmet = unmet_defects([own])
    shown = ((defect, checks) for defect, checks in facts.open_defects(runs) if defect.id not in unmet)
    return sum(defect.changes_results and own.generation in facts.generations(checks) for defect, checks in shown)


def areas(runs: Sequence[Run], checks: Sequence[Check], lang: Language = ENGLISH) -> Markup:
    generations = facts.generations(checks)
    nodes = [node for run in runs for node in run.nodes]
    header = [lang("Area"), *(f"{name.upper()}, {lang.phrase(node_kind(nodes, name))}" for name in generations)]
    return macro(_TEMPLATE, "areas", header, generations, facts.by_area(checks), _OUTCOME_TONES, lang=lang)


def findings(decision: Decision, checks: Sequence[Check] = (), lang: Language = ENGLISH) -> Markup:
    """What the other sections do not already say. `checks` is accepted for earlier callers, and not needed."""
    found = [(finding, names) for finding, names in across_generations(decision) if not _has_own_section(finding)]
    found.sort(key=lambda pair: pair[0].at_best.rank)
    waivers = [(use, use.state is WaiverState.USED) for use in decision.waivers]
    return macro(_TEMPLATE, "findings", found[:_MAX_FINDINGS], len(found[_MAX_FINDINGS:]), waivers, lang=lang)


def _has_own_section(finding: Objection) -> bool:
    return finding.topic is not Topic.OTHER or not finding.at_best.is_yes

"""The top of the index: what a reader needs at a glance."""

from collections.abc import Sequence

from ascend_hil.gate.output import across_generations, describe_finding, describe_waiver
from ascend_hil.gate.verdict import Decision, Finding, GenerationVerdict, Verdict
from ascend_hil.gate.waivers import WaiverState
from ascend_hil.record.model import Check, Outcome, Run
from ascend_hil.report import facts
from ascend_hil.report.markup import Html, bullets, chip, join, link, section, table, tag
from ascend_hil.text import count, moment, one_line, some

_VERDICT_TONES = {
    Verdict.PASS: "good",
    Verdict.PASS_WITH_WAIVERS: "good",
    Verdict.TOO_LITTLE_EVIDENCE: "warn",
    Verdict.FAIL: "bad",
}
_OUTCOME_TONES = {Outcome.PASSED: "good", Outcome.KNOWN_DEFECT: "warn"} | dict.fromkeys(facts.BROKEN, "bad")
_WITH_OWN_SECTION = ("open defect", "not covered", "not applicable", "stack differs")
_MAX_FINDINGS = 30


def header(runs: Sequence[Run], decision: Decision) -> Html:
    latest = max(runs, key=lambda run: run.started)
    which = f"Run {latest.id}, level {latest.level}," if len(runs) == 1 else f"{len(runs)} runs, the latest"
    subtitle = f"{which} started {moment(latest.started)}. Judged {moment(decision.decided)}, policy "
    parts = [tag("h1", "ascend-hil report"), tag("p", subtitle, tag("b", decision.policy.name), ".", css="quiet")]
    simulated = {node.simulated for run in runs for node in run.nodes}
    if True in simulated:
        what = "Some nodes were simulated." if False in simulated else "The node was simulated."
        why = " That shows nothing about Ascend kernels, HCCL, memory or speed, and cannot pass a release."
        parts.append(tag("p", tag("b", what), why, css="banner info"))
    if incomplete := sum(not run.complete for run in runs):
        what = "This run is" if len(runs) == 1 else f"Of these runs, {incomplete} ended"
        parts.append(
            tag("p", tag("b", f"{what} incomplete."), " What did not finish has not passed.", css="banner bad")
        )
    return tag("header", *parts)


def cards(runs: Sequence[Run], decision: Decision, pages: set[str]) -> Html:
    shown = [_card(runs, own, own.generation in pages) for own in decision.generations]
    undecided = sorted(pages - {own.generation for own in decision.generations})
    others = [tag("p", tag("a", f"Allure report for {name}", href=f"{name}.html")) for name in undecided]
    return join([tag("div", *shown, css="grid", id="verdicts"), *others])


def _card(runs: Sequence[Run], own: GenerationVerdict, has_page: bool) -> Html:
    chips = dict.fromkeys(node.soc_name for run in runs for node in run.nodes if node.generation == own.generation)
    passed = f"{own.passed} of {own.required} required checks passed"
    parts = [
        tag("h3", own.generation.upper(), chip(own.node, "info" if "simulated" in own.node else "plain")),
        tag("p", own.verdict.value.capitalize(), css="verdict"),
        tag("p", f"{passed}, {own.passed_on_hardware} on hardware" if "hardware" in own.node else passed),
        tag("p", *_reasons(own)),
        tag("p", ", ".join(chips), css="quiet"),
    ]
    if has_page:
        parts.append(tag("a", "Every check, in Allure", href=f"{own.generation}.html", css="screen-only"))
    return tag("article", *parts, css=f"card generation {_VERDICT_TONES[own.verdict]}", data_generation=own.generation)


def _reasons(own: GenerationVerdict) -> list[Html]:
    checks: dict[tuple[Verdict, str], set[str]] = {}
    for finding in own.findings:
        if finding.at_best is not Verdict.PASS or finding.checks:
            checks.setdefault((finding.at_best, finding.kind), set()).update(finding.checks)
    return [
        chip(f"{kind}: {count(len(ids), 'check')}" if ids else kind, "plain" if best.ships else _VERDICT_TONES[best])
        for (best, kind), ids in checks.items()
    ]


def areas(runs: Sequence[Run], checks: Sequence[Check]) -> Html:
    generations = facts.generations(checks)
    nodes = [node for run in runs for node in run.nodes]
    header = ["Area", *(f"{name.upper()}, {facts.node_kind(nodes, name)}" for name in generations)]
    rows = [[area, *(_tally(row.get(name, [])) for name in generations)] for area, row in facts.by_area(checks).items()]
    return section("areas", "Results by area", table(header, rows, "by-generation"))


def _tally(checks: Sequence[Check]) -> Html:
    counts = facts.tally(checks).items()
    chips = [chip(f"{n} {facts.words(outcome)}", _OUTCOME_TONES.get(outcome, "plain")) for outcome, n in counts]
    return join(chips or [tag("small", "none")])


def findings(decision: Decision, checks: Sequence[Check]) -> Html:
    """What the other sections do not already say."""
    listed = {(facts.words(check.outcome), check.id) for check in checks if check.outcome in facts.BROKEN}

    def is_news(finding: Finding) -> bool:
        if finding.at_best is Verdict.FAIL:
            return any((finding.kind, check_id) not in listed for check_id in finding.checks)
        return finding.at_best is not Verdict.PASS or finding.kind not in _WITH_OWN_SECTION

    found = [(finding, names) for finding, names in across_generations(decision) if is_news(finding)]
    found.sort(key=lambda pair: pair[0].at_best.rank)
    items = some([_finding(finding, names) for finding, names in found], _MAX_FINDINGS)
    waivers = [
        [
            join([describe_waiver(use), "" if use.state is WaiverState.USED else chip("review it", "warn")]),
            join([use.waiver.reason, tag("small", link(use.waiver.link))]),
            f"{use.waiver.owner}, until {use.waiver.expires}",
        ]
        for use in decision.waivers
    ]
    return section("findings", "What the gate found", bullets(items), table(["Waiver", "Reason", "Owner"], waivers))


def _finding(finding: Finding, generations: str) -> Html:
    tone = "plain" if finding.at_best is Verdict.PASS else _VERDICT_TONES[finding.at_best]
    ids = bullets(tag("code", name) for name in some(finding.checks, 20))
    which = tag("details", tag("summary", "Which checks"), ids, css="screen-only") if ids else ""
    return join([chip(generations, tone), one_line(describe_finding(finding), 600), which])

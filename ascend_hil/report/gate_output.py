"""The gate's decision as one document, which prints as text or Markdown; as one screen of that; and as JSON."""

import dataclasses
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ascend_hil.gate.decide import Decision, GenerationVerdict
from ascend_hil.gate.policy import ANY_STACK
from ascend_hil.gate.waivers import WaiverState, WaiverUse
from ascend_hil.record.describe import NodeKind
from ascend_hil.record.model import AREAS, Run
from ascend_hil.record.rule import Objection, Topic, Verdict, harm_rank
from ascend_hil.report import facts
from ascend_hil.report.document import Block, Item, Section, Table, framed, text_lines
from ascend_hil.text import count, moment, one_line, some
from ascend_hil.validation import to_json

_HEADINGS = {
    Verdict.FAIL: "Failures",
    Verdict.TOO_LITTLE_EVIDENCE: "Missing evidence",
    Verdict.PASS_WITH_WAIVERS: "Waived",
    Verdict.PASS: "Shown, and allowed by the policy",
}
_ROUTINE = (Topic.OPEN_DEFECT, Topic.UNMET_DEFECT, Topic.EXCUSE)  # a passing run has these by the dozen
_CONCERNS = {"broad_waiver": "broad", "long_waiver": "long-lasting"}
_IDS_LISTED = 3
_OF_A_RUN = ("id", "started", "complete", "level", "suite_version", "suite_commit")
_OF_ITS_SETTING = ("model", "stack", "nodes", "subjects")
_HEIGHT = 40
_WIDTH = 120
_LINES_PER_ITEM = 3


def decision_json(decision: Decision, runs: Sequence[Run]) -> dict[str, Any]:
    described = [{key: to_json(getattr(run, key)) for key in (*_OF_A_RUN, *_OF_ITS_SETTING)} for run in runs]
    return {"format": "ascend-hil-gate", "format_version": 1, **to_json(decision), "runs": described}


def decision_document(decision: Decision, runs: Sequence[Run], steps: Sequence[str] = ()) -> list[Block]:
    found = _worst_first(decision)
    failures, gaps, waived, shown = (
        Section(heading, [_finding(finding, names) for finding, names in found if finding.at_best is at_best])
        for at_best, heading in _HEADINGS.items()
    )
    waivers = Section("Waivers", [_waiver(use) for use in sorted(decision.waivers, key=lambda use: not use.concerns)])
    evidence = Section("Evidence", _evidence(runs))
    return [failures, gaps, _verdict_table(decision), waived, waivers, shown, evidence, _next_steps(steps)]


def headline(decision: Decision) -> str:
    names = ", ".join(own.generation.upper() for own in decision.generations)
    base = f", against the base run {decision.base}" if decision.base else ""
    simulated = " (simulated)" if any(own.node.any_simulated for own in decision.generations) else ""
    if decision.policy.recipes:
        names += f" and {count(len(decision.policy.recipes), 'recipe')}"
    verdict = f"{decision.verdict.value}{simulated}{waiver_warning(decision)}"
    return f"Policy {decision.policy.name} for {names}{base}: {verdict}"


def waiver_warning(decision: Decision) -> str:
    concerns = [concern for use in decision.waivers for concern in use.concerns]
    kinds = Counter((_CONCERNS[concern.key], concern.refused) for concern in concerns)
    notes = [f"{count(n, f'{kind} waiver')}{' refused' if refused else ''}" for (kind, refused), n in kinds.items()]
    return f"; note {', '.join(notes)}" if notes else ""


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
        for cause, (names, checks) in sorted(causes.items(), key=lambda item: harm_rank(item[0]))
    ]


def unmet_defects(generations: Iterable[GenerationVerdict]) -> set[str]:
    """The ids of the silent defects that none of the policy's recipes can meet, on any of these."""
    found = [(each.defect.id, each.topic) for own in generations for each in own.findings if each.defect]
    return {name for name, _ in found} - {name for name, topic in found if topic is not Topic.UNMET_DEFECT}


def screen(decision: Decision, steps: Sequence[str] = ()) -> str:
    """The document, cut to one screen of a terminal: the verdict, what blocks it, and what to do."""
    found = _worst_first(decision)

    def section(at_best: Verdict) -> Section:
        own = [(f, names) for f, names in found if f.at_best is at_best and f.topic not in _ROUTINE]
        return Section(_HEADINGS[at_best], [_short_finding(finding, names) for finding, names in own])

    uses = sorted(decision.waivers, key=lambda use: not use.concerns)
    doubtful = [Item(_describe_waiver(use)) for use in uses if use.concerns or use.state is not WaiverState.USED]
    urgent = [section(Verdict.FAIL), section(Verdict.TOO_LITTLE_EVIDENCE), Section("Waivers to look at", doubtful)]
    allowed = Section(_HEADINGS[Verdict.PASS], [*_routine(found), *section(Verdict.PASS).items])
    rest = [section(Verdict.PASS_WITH_WAIVERS), allowed]
    verdict = _wrapped(headline(decision), "")
    ending = [list(text_lines(block, whole=True)) for block in (_verdict_table(decision), _next_steps(steps))]
    room = _HEIGHT - 2 * len(verdict) - 1 - sum(_height(lines) + 1 for lines in ending if lines)
    return framed(verdict, [*_fitted(urgent, rest, room), *ending])


def runs_to_make(decision: Decision, runs: Sequence[Run], paths: Sequence[Path]) -> list[str]:
    """The commands that would supply the missing evidence. `paths` are those of `runs`."""
    policy, steps = decision.policy, []
    if policy.hardware and {node.simulated for run in runs for node in run.nodes} == {True}:
        return ["This policy needs runs on hardware. For a simulated run, use --policy=ci"]
    areas = "" if set(policy.areas) == set(AREAS) else f" and ({' or '.join(policy.areas)})"
    for own in decision.generations:
        command = ["ascend-hil", "run", "-m", own.generation + areas, f"--level={policy.level}"]
        if policy.stack != ANY_STACK:
            command.append(f"--stack={policy.stack}")
        if own.completable:
            given = (path for path, run in zip(paths, runs, strict=True) if run.id in own.completable and run.checks)
            steps.append(f"Run what is missing: {shlex.join([*command, *(f'--complete={path}' for path in given)])}")
        elif own.node is NodeKind.NOT_PROBED:
            steps.append(f"Make a run on {own.generation.upper()}: {shlex.join(command)}")
    return steps


def _worst_first(decision: Decision) -> list[tuple[Objection, str]]:
    """Failed checks come before known defects, and what is wrong with a whole run before its single checks."""
    found = across_generations(decision)
    return sorted(found, key=lambda it: (it[0].at_best.rank, it[0].topic is not Topic.FAILURE, bool(it[0].checks)))


def _verdict_table(decision: Decision) -> Table:
    rows = []
    for own in decision.generations:
        passed = f"{own.passed} of {own.required}"
        rows.append((own.generation.upper(), own.verdict.value, own.node, passed, str(own.passed_on_hardware)))
    return Table(("Generation", "Verdict", "Node", "Required checks passed", "On hardware"), rows)


def _describe_finding(finding: Objection, generations: str) -> str:
    number = f" ({count(len(finding.checks), 'check')})" if finding.checks else ""
    return f"{generations}: {finding.kind}{number}: {finding.text}".removesuffix(": ")


def _describe_waiver(use: WaiverUse) -> str:
    waiver = use.waiver
    subject = waiver.defect or ", ".join(some(waiver.checks, _IDS_LISTED))
    concerns = f" ({'; '.join(concern.text for concern in use.concerns)})" if use.concerns else ""
    return f"{use.state.value}{concerns}: {subject} on {', '.join(waiver.generations).upper()}"


def _finding(finding: Objection, generations: str) -> Item:
    routine = finding.topic in _ROUTINE
    return Item(_describe_finding(finding, generations), [] if routine else some(finding.checks, _IDS_LISTED))


def _waiver(use: WaiverUse) -> Item:
    waiver = use.waiver
    return Item(_describe_waiver(use), [waiver.reason, f"{waiver.owner}, until {waiver.expires}, {waiver.link}"])


def _next_steps(steps: Sequence[str]) -> Section:
    return Section("Next", [Item(step) for step in steps])


def _evidence(runs: Sequence[Run]) -> list[Item]:
    nodes = (f"{node.generation.upper()}: {facts.describe_node(node)}" for run in runs for node in run.nodes)
    subjects = (f"{s.name} {facts.describe_subject(s)}" for run in runs for s in run.subjects)
    return [
        Item("Runs", some([f"{run.id}, {moment(run.started)}, level {run.level}" for run in runs], 10)),
        Item("Nodes", list(dict.fromkeys(nodes))),
        Item("Subjects", list(dict.fromkeys(subjects))),
        Item("Models", list(dict.fromkeys(run.model or "tiny, built by the suite" for run in runs))),
    ]


def _short_finding(finding: Objection, generations: str) -> Item:
    """With the first of its checks, if it blocks."""
    text, checks = _describe_finding(finding, generations), finding.checks
    if finding.at_best.is_yes or not checks:
        return Item(text)
    return Item(text, [checks[0] if len(checks) == 1 else f"{checks[0]} and {len(checks) - 1} more"])


def _routine(found: Sequence[tuple[Objection, str]]) -> list[Item]:
    """One line for the defects that no recipe meets, one for all others, and one for all excuses."""
    with_defect = {check for f, _ in found if f.topic is Topic.OPEN_DEFECT for check in f.checks}
    excused = {check for f, _ in found if f.topic is Topic.EXCUSE for check in f.checks}
    items = []
    if unmet := {f.defect.id for f, _ in found if f.topic is Topic.UNMET_DEFECT and f.defect}:
        items.append(Item(f"{count(len(unmet), 'silent defect')} that no listed recipe can meet"))
    if defects := [f.defect for f, _ in found if f.topic is Topic.OPEN_DEFECT and f.defect]:
        text = f"{count(len({defect.id for defect in defects}), 'open defect')} in {count(len(with_defect), 'check')}"
        if silent := {defect.id for defect in defects if defect.changes_results}:
            text += f"; {len(silent)} can silently change results"
        worst = facts.name_worst(defects)
        items.append(Item(text, [f"worst first: {worst}"] if worst else []))
    if excused:
        items.append(Item(f"{count(len(excused), 'check')} not applicable or not covered"))
    return items


def _fitted(urgent: Sequence[Section], rest: Sequence[Section], room: int) -> list[list[str]]:
    """Each section gets its heading and a count of what is left out. The urgent ones share the room first."""
    sections = [section for section in (*urgent, *rest) if section.items]
    shown: dict[str, list[list[str]]] = {section.heading: [] for section in sections}
    room -= 3 * len(sections)  # the heading, the count and an empty line
    for group in (urgent, rest):
        for position in range(_HEIGHT):
            for section in group:
                if position < len(section.items) and position == len(shown[section.heading]):
                    lines = _item_lines(section.items[position])
                    needed = _height(lines) - (position + 1 == len(section.items))  # the last one replaces the count
                    if needed <= room:
                        shown[section.heading].append(lines)
                        room -= needed
    paragraphs = []
    for section in sections:
        items = shown[section.heading]
        left = len(section.items) - len(items)
        more = [f"  {f'and {left} more' if items else count(left, 'item')}; --verbose lists them"] if left else []
        paragraphs.append([f"{section.heading}:", *(line for lines in items for line in lines), *more])
    return paragraphs


def _item_lines(item: Item) -> list[str]:
    """A check's id is not wrapped, so that it can be copied."""
    return [*_wrapped(item.text, "  "), *(f"      {one_line(detail)}" for detail in item.details)]


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        one_line(text, 2 * _WIDTH * _LINES_PER_ITEM),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent * 2,
        break_on_hyphens=False,
        max_lines=_LINES_PER_ITEM,
        placeholder=" ...",
    )


def _height(lines: Sequence[str]) -> int:
    return sum(1 + (len(line) - 1) // _WIDTH for line in lines)

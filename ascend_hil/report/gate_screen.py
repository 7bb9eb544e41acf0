"""The gate's decision on one screen of a terminal: the verdict, what blocks it, and what to do."""

import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.gate.decision import Decision
from ascend_hil.gate.policy import ANY_STACK
from ascend_hil.gate.waivers import WaiverState
from ascend_hil.record.describe import NodeKind
from ascend_hil.record.findings import Objection, Topic, Verdict
from ascend_hil.record.model import AREAS, Run
from ascend_hil.report import facts
from ascend_hil.report.document import Block, Item, Section, Table
from ascend_hil.report.gate_output import (
    HEADINGS,
    ROUTINE,
    across_generations,
    decision_document,
    describe_finding,
    describe_waiver,
    headline,
    verdict_table,
    worst_first,
)
from ascend_hil.text import columns, count, one_line

HEIGHT = 40
WIDTH = 120
_LINES_PER_ITEM = 3


def screen(decision: Decision, steps: Sequence[str] = ()) -> str:
    """The verdict is the first line for people, and the last for scripts and logs."""
    found = worst_first(across_generations(decision))

    def section(at_best: Verdict) -> Section:
        own = [(f, names) for f, names in found if f.at_best is at_best and f.topic not in ROUTINE]
        return Section(HEADINGS[at_best], [_finding(finding, names) for finding, names in own])

    uses = sorted(decision.waivers, key=lambda use: not use.concerns)
    doubtful = [Item(describe_waiver(use)) for use in uses if use.concerns or use.state is not WaiverState.USED]
    urgent = [section(Verdict.FAIL), section(Verdict.TOO_LITTLE_EVIDENCE), Section("Waivers to look at", doubtful)]
    allowed = Section(HEADINGS[Verdict.PASS], [*_routine(found), *section(Verdict.PASS).items])
    rest = [section(Verdict.PASS_WITH_WAIVERS), allowed]
    verdict = _wrapped(headline(decision), "")
    ending = [_table(verdict_table(decision)), ["Next:", *(f"  {one_line(s, 2000)}" for s in steps)] if steps else []]
    room = HEIGHT - 2 * len(verdict) - 1 - sum(_height(lines) + 1 for lines in ending if lines)
    return _joined([verdict, *_fitted(urgent, rest, room), *ending, verdict])


def in_full(decision: Decision, runs: Sequence[Run], steps: Sequence[str] = ()) -> str:
    blocks = [*decision_document(decision, runs), Section("Next", [Item(step) for step in steps])]
    verdict = [one_line(headline(decision), 600)]
    return _joined([verdict, *map(_whole, blocks), verdict])


def runs_to_make(decision: Decision, runs: Sequence[Run], paths: Sequence[Path]) -> list[str]:
    """The commands that would supply the missing evidence. `paths` are those of `runs`."""
    policy, steps = decision.policy, []
    if policy.hardware and {node.simulated for run in runs for node in run.nodes} == {True}:
        return ["This policy needs runs on hardware. For a simulated run, use --policy=ci"]
    areas = "" if set(policy.areas) == set(AREAS) else f" and ({' or '.join(policy.areas)})"
    for own in decision.generations:
        command = ["ascend-hil", "run", "-m", own.generation + areas, f"--level={policy.level}"]
        command += [] if policy.stack == ANY_STACK else [f"--stack={policy.stack}"]
        if own.completable:
            given = (path for path, run in zip(paths, runs, strict=True) if run.id in own.completable and run.checks)
            steps.append(f"Run what is missing: {shlex.join([*command, *(f'--complete={path}' for path in given)])}")
        elif own.node is NodeKind.NOT_PROBED:
            steps.append(f"Make a run on {own.generation.upper()}: {shlex.join(command)}")
    return steps


def _finding(finding: Objection, generations: str) -> Item:
    named = finding.checks and not finding.at_best.is_yes
    return Item(f"{generations}: {describe_finding(finding)}", [_first_of(finding.checks)] if named else [])


def _first_of(checks: Sequence[str]) -> str:
    return checks[0] if len(checks) == 1 else f"{checks[0]} and {len(checks) - 1} more"


def _routine(found: Sequence[tuple[Objection, str]]) -> list[Item]:
    """One line for the defects that no recipe meets, one for all others, and one for all excuses."""
    with_defect, _, excused = ({c for f, _ in found if f.topic is topic for c in f.checks} for topic in ROUTINE)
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
        for position in range(HEIGHT):
            for section in group:
                if position < len(section.items) and position == len(shown[section.heading]):
                    lines = _item(section.items[position])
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


def _item(item: Item) -> list[str]:
    """A check's id is not wrapped, so that it can be copied."""
    return [*_wrapped(item.text, "  "), *(f"      {one_line(detail)}" for detail in item.details)]


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        one_line(text, 2 * WIDTH * _LINES_PER_ITEM),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent * 2,
        break_on_hyphens=False,
        max_lines=_LINES_PER_ITEM,
        placeholder=" ...",
    )


def _height(lines: Sequence[str]) -> int:
    return sum(1 + (len(line) - 1) // WIDTH for line in lines)


def _whole(block: Block) -> list[str]:
    if isinstance(block, Table):
        return _table(block)
    lines = [f"{block.heading}:"] if block.items else []
    for item in block.items:
        lines += [f"  {one_line(item.text, 2000)}", *(f"    {one_line(detail, 600)}" for detail in item.details)]
    return lines


def _table(table: Table) -> list[str]:
    return columns([table.header, *table.rows])


def _joined(paragraphs: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

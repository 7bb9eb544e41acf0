"""The summary that pytest prints last. A terminal shows the end of its output, so what needs action comes last."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ascend_hil.gate.readiness import asks_about_its_node
from ascend_hil.record.describe import message_lines, node_kind, words
from ascend_hil.record.model import NOT_JUDGED, Check, Outcome, Run
from ascend_hil.report import facts
from ascend_hil.report.answer import Answer, Ruling
from ascend_hil.report.language import ENGLISH, Language
from ascend_hil.report.node_answer import device_rows, differences, node_answer
from ascend_hil.text import columns, count, one_line, printable, some

_LISTED = 10
_WIDTH = 118


def summary_lines(run: Run, folder: Path | None = None) -> list[str]:
    """Without a failure, it fits 40 lines together with pytest's own last lines. `folder` holds the run."""
    context = [*_not_judged(run), *_open_defects(run, folder), *_steady_repeats(run), *_reuse(run)]
    blocks = [
        _environment(run),
        _table(run),
        context,
        _differences(run),
        _unsteady_repeats(run),
        _errors(run),
        _failures(run),
        _readiness(run),
    ]
    lines = [line for block in map(list, blocks) if block for line in ("", *block)][1:]
    return [*lines, *_node_kind(run)]  # so that nobody takes the end of a simulated run for hardware


def answer_lines(answer: Answer, lang: Language = ENGLISH) -> list[str]:
    """The top of the index, for the terminal."""
    lines = ["; ".join(filter(None, [answer.candidate, answer.provenance]))]
    lines += [_ruling_line(ruling, lang) for ruling in (answer.ruling, *answer.other_rulings)]
    lines += [note.text for note in answer.notes]
    blockers = [f"{each.generations}: {each.kind} - {each.text}" for each in answer.blockers]
    return [*map(one_line, lines), *_titled(lang("Blocked by:"), [one_line(line) for line in lang.some(blockers, 5)])]


def _ruling_line(ruling: Ruling, lang: Language) -> str:
    word = lang("{word}, {but}", word=ruling.word(lang), but=ruling.but) if ruling.but else ruling.word(lang)
    return lang("{question} {word}. {grounds}", question=ruling.question, word=word, grounds=ruling.grounds)


def _titled(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield title
        yield from (f"  {line}" for line in lines)


def _environment(run: Run) -> Iterator[str]:
    nodes = [one_line(f"Node {node.generation}: {facts.describe_node(node)}") for node in run.nodes]
    yield from some(nodes, 2)
    if run.model:
        yield one_line(f"Model: {run.model}")
    if stack := run.stack:
        differences = f"; differs: {'; '.join(some(stack.differences, 2))}" if stack.differences else ""
        how = "enforced" if stack.enforced else "the closest one; not enforced"
        yield one_line(f"Stack: {stack.name} ({how}){differences}")
    # The reader must see which copy of verl ran, and any package that is not what its version says.
    described = {subject: f"{subject.name} {facts.describe_subject(subject)}" for subject in run.subjects}
    yield from (one_line(f"{text} at {s.location}") for s, text in described.items() if s.name == "verl")
    others = sorted((s for s in described if s.name != "verl"), key=lambda s: not (s.dirty or s.stand_in_for))
    text = one_line("; ".join(described[s] for s in others if s.version or s.commit or s.dirty), 1000)
    yield from textwrap.wrap(text, _WIDTH, max_lines=3, placeholder=" ...", break_on_hyphens=False)


def _differences(run: Run) -> Iterator[str]:
    found = [one_line(text) for text in differences(run.checks)]
    yield from _titled("Differences from the simulation, which are no faults. Please report them:", some(found, 5))


def _readiness(run: Run) -> Iterator[str]:
    """A run that asks another question shows only the devices that need attention."""
    asked = asks_about_its_node(run)
    rows = [row for row in device_rows(run.checks) if asked or row.tone != "good"]
    if rows:
        yield from columns([[f"{one_line(row.generation)} device {row.ids}", row.state, row.details] for row in rows])
    if asked:
        ruling = node_answer(run).ruling
        yield from (one_line(f"Not checked: {line}") for line in some(ruling.gaps, 3))
        yield _ruling_line(ruling, ENGLISH)


def _open_defects(run: Run, folder: Path | None) -> Iterator[str]:
    if shown := [defect for defect, _ in facts.open_defects([run])]:
        silent = sum(defect.changes_results for defect in shown)
        yield f"The expected failures come from {count(len(shown), 'defect')}; {silent} can silently change results."
        if worst := facts.name_worst(shown):
            yield f"  Worst first: {one_line(worst)}"
        yield f"  Workarounds: ascend-hil defects{f' --run {shlex.quote(str(folder))}' if folder else ''}"
    if gone := facts.no_longer_reproducing(run.checks):
        names = [f"{name} ({count(number, 'check')})" for name, number in gone.items()]
        yield one_line(f"No longer reproducing: {', '.join(some(names, 3))}")


def _not_judged(run: Run) -> Iterator[str]:
    reasons = [(number, outcome, text) for outcome in NOT_JUDGED for text, number in facts.reasons(run.checks, outcome)]
    reasons.sort(key=lambda reason: -reason[0])
    yield from (one_line(f"{number} {words(outcome)}: {text}") for number, outcome, text in reasons[:3])
    if rest := reasons[3:]:
        yield f"{sum(number for number, *_ in rest)} more were not judged, for reasons that the report lists."


def _reuse(run: Run) -> Iterator[str]:
    if reusing := sum(bool(facts.reused_from(check)) for check in run.checks):
        yield f"{count(reusing, 'check')} reused a launch of a generation that answered alike (see --no-reuse)."


def _scores(run: Run) -> dict[str, tuple[int, int]]:
    """For each repeated check, the attempts that passed and all attempts. A steady known defect is no news."""
    return {
        name: (sum(check.outcome is Outcome.PASSED for check in tries), len(tries))
        for name, tries in facts.attempts(run.checks).items()
        if len(tries) > 1 and any(check.outcome not in (*NOT_JUDGED, Outcome.KNOWN_DEFECT) for check in tries)
    }


def _steady_repeats(run: Run) -> Iterator[str]:
    if steady := Counter(tried for good, tried in _scores(run).values() if good == tried):
        yield "Repeats: " + "; ".join(f"{n}/{n} passed in {count(checks, 'check')}" for n, checks in steady.items())


def _unsteady_repeats(run: Run) -> Iterator[str]:
    worst_first = sorted(_scores(run).items(), key=lambda item: item[1][0] / item[1][1])
    lines = [f"{good}/{tried} passed  {one_line(name)}" for name, (good, tried) in worst_first if good < tried]
    yield from _titled("Repeats:", lines)


def _failures(run: Run) -> Iterator[str]:
    causes = facts.failures_by_cause(run.checks)
    lines = [line for checks in causes[:_LISTED] for line in _cause(checks)]
    if rest := sum(map(len, causes[_LISTED:])):
        lines.append(f"and {count(rest, 'more check')}, which the report lists")
    yield from _titled("Failures:", lines)


def _cause(checks: list[Check]) -> Iterator[str]:
    first, *others = checks
    if first.explained_by:
        yield f"environment: {one_line(facts.describe_explained(checks))}"
        yield f"  {facts.FIX_THE_CAUSE}"
        return
    generations = ", ".join(facts.generations(checks)).upper()
    more = f" and {len(others)} more like it, on {one_line(generations)}" if others else ""
    yield f"{words(first.outcome)}: {one_line(first.id)}{more}"
    yield from (f"  {one_line(line)}" for line in some(message_lines(first), 3))
    if first.defect:
        yield f"  Known defect: ascend-hil defects {one_line(first.defect)}"
    if first.reproduce:
        yield f"  Reproduce: {printable(first.reproduce)}"


def _table(run: Run) -> Iterator[str]:
    checks, nodes = run.checks, run.nodes
    if not checks:
        yield "No check was run."
        return
    generations = facts.generations(checks)
    rows = [["passed/all", *(f"{one_line(name)} ({node_kind(nodes, name)})" for name in generations)]]
    for area, row in facts.by_area(checks).items():
        rows.append([one_line(area), *(_cell(row.get(name, [])) for name in generations)])
    yield from columns(rows)
    yield f"Total: {', '.join(f'{number} {_label(outcome)}' for outcome, number in facts.tally(checks).items())}"


def _cell(checks: list[Check]) -> str:
    if not checks:
        return "   -"
    counts = facts.tally(checks)
    broken = [f"{number} {_label(outcome)}" for outcome, number in counts.items() if outcome in facts.BROKEN]
    return " ".join([f"{counts.get(Outcome.PASSED, 0):>4}/{len(checks)}", *broken])


def _label(outcome: Outcome) -> str:
    return words(outcome).upper() if outcome in facts.BROKEN else words(outcome)


def _errors(run: Run) -> Iterator[str]:
    yield from some([f"Error: {one_line(error, 1000)}" for error in run.errors], _LISTED)
    if not run.complete:
        unfinished = sum(check.outcome in (Outcome.NOT_RUN, Outcome.INTERRUPTED) for check in run.checks)
        yield f"This run is incomplete: {unfinished} of {count(len(run.checks), 'check')} did not finish."


def _node_kind(run: Run) -> Iterator[str]:
    if any(node.simulated for node in run.nodes):
        yield "The node was simulated: these results say nothing about Ascend hardware."
    elif run.nodes and run.checks:
        on_hardware = sum(
            check.hardware and check.outcome not in (*NOT_JUDGED, Outcome.NOT_RUN) for check in run.checks
        )
        mocked = sum(check.needs.mocked for check in run.checks)
        yield f"{count(on_hardware, 'check')} ran on hardware; {mocked} used a mocked node."

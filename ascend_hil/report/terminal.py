"""The summary that pytest prints last."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ascend_hil.record.model import Check, Outcome, Run
from ascend_hil.report import facts
from ascend_hil.text import columns, count, one_line, some

_LISTED = 10


def summary_lines(run: Run) -> list[str]:
    """Context comes first and the table last, where it stays on the screen."""
    lines: list[str] = []
    for section in (_environment, _open_defects, _not_judged, _repeats, _failures):
        if block := list(section(run)):
            lines += [*block, ""]
    return [*lines, *table_lines([run])]


def table_lines(runs: Sequence[Run]) -> list[str]:
    """Generations by area, and what a reader must know beside them."""
    return [*_table(runs), "", *dict.fromkeys(line for run in runs for line in _caveats(run))]


def _titled(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield title
        yield from (f"  {line}" for line in lines)


def _environment(run: Run) -> Iterator[str]:
    for node in run.nodes:
        yield one_line(f"Node {node.generation}: {facts.describe_node(node)}")
    if run.model:
        yield one_line(f"Model: {run.model}")
    if stack := run.stack:
        yield one_line(f"Stack: {stack.name} ({'enforced' if stack.enforced else 'the closest one; not enforced'})")
        yield from (f"  differs: {one_line(difference)}" for difference in stack.differences)
    rows = [[one_line(text) for text in (s.name, facts.describe_subject(s), s.location)] for s in run.subjects]
    yield from _titled("Subjects:", columns(rows))


def _open_defects(run: Run) -> Iterator[str]:
    lines = []
    for defect, checks in facts.open_defects([run]):
        lines.append(one_line(f"{defect.id} ({facts.severity(defect)}; {count(len(checks), 'check')})"))
        lines.append(f"  {one_line(defect.title)}")
        lines.append(f"  Workaround: {one_line(defect.workaround, 1000)}")
        if defect.fixed_in:
            lines.append(f"  Fixed in: {one_line(defect.fixed_in)}")
        if defect.link:
            lines.append(f"  {one_line(defect.link)}")
    yield from _titled("Open upstream defects, which failed as expected:", lines)
    for name, number in facts.no_longer_reproducing(run.checks).items():
        yield f"{one_line(name)} no longer reproduces in {count(number, 'check')}."


def _not_judged(run: Run) -> Iterator[str]:
    for outcome in facts.NOT_JUDGED:
        lines = [f"{count(number, 'check')}: {reason}" for reason, number in facts.reasons(run.checks, outcome)]
        yield from _titled(f"{facts.words(outcome).capitalize()}:", lines)


def _repeats(run: Run) -> Iterator[str]:
    passes = {
        name: (sum(check.outcome is Outcome.PASSED for check in tries), len(tries))
        for name, tries in facts.attempts(run.checks).items()
        if len(tries) > 1 and any(check.outcome not in facts.NOT_JUDGED for check in tries)
    }
    worst_first = sorted(passes.items(), key=lambda item: item[1][0] / item[1][1])
    listed = max(_LISTED, sum(passed < tried for passed, tried in passes.values()))
    lines = [f"{passed}/{tried} passed  {one_line(name)}" for name, (passed, tried) in worst_first[:listed]]
    rest = Counter(score for _, score in worst_first[listed:])
    lines += [f"{passed}/{tried} passed  {count(number, 'more check')}" for (passed, tried), number in rest.items()]
    yield from _titled("Repeats:", lines)


def _failures(run: Run) -> Iterator[str]:
    causes = facts.failures_by_cause(run.checks)
    lines = []
    for first, *others in causes[:_LISTED]:
        if first.explained_by:
            lines += [
                f"environment: {one_line(facts.describe_explained([first, *others]))}",
                f"  {facts.FIX_THE_CAUSE}",
            ]
            continue
        more = f" and {len(others)} more like it" if others else ""
        lines.append(f"{facts.words(first.outcome)}: {one_line(first.id)}{more}")
        lines += [f"  {one_line(line)}" for line in some(facts.message_lines(first), 3)]
    if rest := sum(map(len, causes[_LISTED:])):
        lines.append(f"and {count(rest, 'more check')}")
    yield from _titled("Failures:", lines)


def _table(runs: Sequence[Run]) -> Iterator[str]:
    checks, nodes = [check for run in runs for check in run.checks], [node for run in runs for node in run.nodes]
    if not checks:
        yield "No check was run."
        return
    generations = facts.generations(checks)
    rows = [["", *(f"{one_line(name)} ({facts.node_kind(nodes, name)})" for name in generations)]]
    for area, row in facts.by_area(checks).items():
        cells = [_cell(row.get(name, [])) for name in generations]
        for line in range(max(map(len, cells))):
            rows.append(["" if line else one_line(area), *(cell[line] if line < len(cell) else "" for cell in cells)])
    yield from columns(rows)


def _cell(checks: list[Check]) -> list[str]:
    counts = facts.tally(checks).items()
    return [f"{n:>4} {facts.words(o).upper() if o in facts.BROKEN else facts.words(o)}" for o, n in counts] or ["   -"]


def _caveats(run: Run) -> Iterator[str]:
    yield from some([f"Error: {one_line(error, 1000)}" for error in run.errors], _LISTED)
    if not run.complete:
        unfinished = sum(check.outcome in (Outcome.NOT_RUN, Outcome.INTERRUPTED) for check in run.checks)
        yield f"This run is incomplete: {unfinished} of {count(len(run.checks), 'check')} did not finish."
    if any(node.simulated for node in run.nodes):
        yield "The node was simulated: these results say nothing about Ascend hardware."
    elif run.nodes and run.checks:
        on_hardware = sum(
            check.hardware and check.outcome not in (*facts.NOT_JUDGED, Outcome.NOT_RUN) for check in run.checks
        )
        mocked = sum(check.needs.mocked for check in run.checks)
        yield f"{count(on_hardware, 'check')} ran on hardware; {mocked} used a mocked node."

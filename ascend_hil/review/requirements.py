"""The question of a review: one requirement for each changed file, with the checks that ran the change."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from ascend_hil.record.compare import blames_the_subject
from ascend_hil.record.model import Check, Outcome
from ascend_hil.record.question import Requirement
from ascend_hil.review.demands import FileDemands
from ascend_hil.review.own_checks import import_check_id
from ascend_hil.review.reach.tracing import LOADED, Line
from ascend_hil.text import some

_MOST_LINES = 6


class LineCoverage:
    """Which checks ran each line, of those whose result says something about what they ran."""

    def __init__(
        self, checks: Sequence[Check], lines: Mapping[str, set[Line]], broken: Collection[str] = (), whole: bool = True
    ) -> None:
        """If checks were left out after a breakage, it is not `whole`, and cannot tell what none of them reaches."""
        self._whole = whole
        self.witnesses = [check for check in checks if check.id in broken or _compared_something(check)]
        self._by_line: dict[Line, set[str]] = defaultdict(set)
        for check in self.witnesses:
            for line in lines.get(check.id, ()):
                self._by_line[line].add(check.id)

    def of(self, lines: Iterable[Line]) -> set[str]:
        return {check_id for line in lines for check_id in self._by_line.get(line, ())}

    def misses(self, lines: Iterable[Line]) -> bool:
        return self._whole and not self.of(lines)

    def unreached(self, demands: FileDemands) -> list[int]:
        return sorted({demand.line for demand in demands.changed if self.misses(demand.lines)})


def _compared_something(check: Check) -> bool:
    """A check that raises, as it does on the base, never gets to compare the results of what it ran."""
    if check.outcome is Outcome.PASSED:
        return True
    return blames_the_subject(check) and (bool(check.raised.findings) if check.raised else bool(check.breaches))


def requirement_for(
    file: str, demands: FileDemands, coverage: LineCoverage, expected: Iterable[str], unmissed: Collection[int]
) -> Requirement:
    """The map says that `expected` run the change. `unmissed` are the removed lines that no check ran on the base."""
    judged_by = (*map(import_check_id, demands.modules), *sorted({*coverage.of(demands.lines()), *expected}))
    return Requirement(file, judged_by, "; ".join(_reasons(demands, coverage, unmissed)))


def _reasons(demands: FileDemands, coverage: LineCoverage, unmissed: Collection[int]) -> Iterator[str]:
    if demands.why_not:
        yield demands.why_not
    if (unreached := coverage.unreached(demands)) == [LOADED]:
        yield "no check read it"
    elif unreached:
        yield f"no check reached the change at {_numbered(unreached)}"
    if unmissed:
        yield f"no check ran what is removed, at {_numbered(sorted(unmissed))} of the base"
    if places := [f"{file}:{line}" for file, line in sorted(demands.dangling) if coverage.misses([(file, line)])]:
        yield f"no check reached {', '.join(some(places, 2))}, which may still use what is removed"


def _numbered(lines: Sequence[int]) -> str:
    return f"{'line' if len(lines) == 1 else 'lines'} {', '.join(some([str(line) for line in lines], _MOST_LINES))}"

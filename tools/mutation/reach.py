"""Which checks run which upstream lines."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ascend_hil.record.model import Check
from tools.reach import trace as tracing


@dataclass(frozen=True)
class Reach:
    checks: Sequence[Check]
    by_line: dict[tuple[str, int], set[str]]

    def runs(self, file: str, lines: Iterable[int]) -> bool:
        return any((file, line) in self.by_line for line in lines)

    def checks_for(self, file: str, lines: Iterable[int]) -> list[str]:
        """Those that ran the lines, quickest first."""
        ran = set().union(*(self.by_line.get((file, line), ()) for line in lines))
        return [check.id for check in sorted(self.checks, key=lambda check: check.duration) if check.id in ran]


def trace(files: Sequence[str], markers: str) -> Reach:
    traces, by_line = tracing.trace(files, ["-m", markers]), defaultdict(set)
    for each in traces:
        for line in each.lines:
            by_line[line].add(each.check.id)
    return Reach([each.check for each in traces], dict(by_line))

"""From the lines that each check ran to the map of functions."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ascend_hil.record.model import name_of
from ascend_hil.review.reach.change import Files
from ascend_hil.review.reach.map import Checks, FileReach, ReachMap
from ascend_hil.review.reach.outline import outline_of
from ascend_hil.review.reach.recorder import Traced


def with_traces(reach: ReachMap, traces: Sequence[Traced], files: Files) -> ReachMap:
    """Keeps what `reach` has on the other checks."""
    seconds = {name_of(each.check.id): round(each.check.duration, 1) for each in traces}
    ran: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for each in traces:
        name = name_of(each.check.id)
        for file, line in each.lines:
            ran[file][line].add(name)
    merged = {
        file: _file_reach(file, files[file], ran[file], reach.files.get(file, FileReach()), frozenset(seconds))
        for file in {*ran, *reach.files}
    }
    return ReachMap(reach.subjects, reach.seconds | seconds, merged, reach.suites)


def without(reach: ReachMap, test_files: Collection[str]) -> ReachMap:
    """Less the checks of these files, which may have been renamed or deleted since."""
    seconds = {name: value for name, value in reach.seconds.items() if name.partition("::")[0] not in test_files}
    kept = frozenset(seconds)
    files = {
        file: FileReach(
            it.importers & kept, it.loaders & kept, it.digests, {k: c & kept for k, c in it.callers.items()}
        )
        for file, it in reach.files.items()
    }
    return ReachMap(reach.subjects, seconds, files, {f: d for f, d in reach.suites.items() if f not in test_files})


def _file_reach(file: str, source: bytes, ran: dict[int, set[str]], old: FileReach, traced: Checks) -> FileReach:
    def checks(lines: Iterable[int], before: Checks) -> Checks:
        return (before - traced).union(*(ran.get(line, ()) for line in lines))

    if not file.endswith(".py"):
        return FileReach(importers=checks(ran, old.importers))
    outline = outline_of(file, source)
    callers = {
        key: checks((line for span in part.lines for line in span), old.callers.get(key, frozenset()))
        for key, part in outline.items()
    }
    return FileReach(
        importers=checks(ran, old.importers),  # any line: one process answers all mocked cases, and imports once
        loaders=checks([_end_of_imports(source)], old.loaders).union(*callers.values()),
        digests={key: part.digest for key, part in outline.items()},
        callers={key: some for key, some in callers.items() if some},
    )


def _end_of_imports(source: bytes) -> int:
    """The line of the first definition. A file without one counts as loaded once its import starts, at line 0."""
    definitions = (each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef | ast.ClassDef))
    return next((each.lineno for each in definitions), 0)

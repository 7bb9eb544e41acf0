"""suites/reach.json: which checks ran each function of one release of verl. `make reach` traces it."""

import functools
import itertools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ascend_hil.paths import root

Checks = frozenset[str]  # by `name_of`
MAPPED_SUBJECT = "verl"


@dataclass
class FileReach:
    importers: Checks = frozenset()
    loaders: Checks = frozenset()  # of those, the ones in which no missing package stopped the import
    digests: dict[str, str] = field(default_factory=dict)  # of each part as it was traced, by key
    callers: dict[str, Checks] = field(default_factory=dict)  # of each function that ran


@dataclass
class ReachMap:
    subjects: dict[str, str] = field(default_factory=dict)  # what was traced: each one's version and digest
    seconds: dict[str, float] = field(default_factory=dict)  # of every traced check
    files: dict[str, FileReach] = field(default_factory=dict)  # only those that some check imported or read
    suites: dict[str, str] = field(default_factory=dict)  # the digest of each file of checks, as it was traced


def map_file() -> Path:
    return root() / "suites" / "reach.json"


@functools.cache
def load_map() -> ReachMap:
    stored = json.loads(map_file().read_text())
    names = list(stored["seconds"])
    groups = [frozenset(names[index] for index in _indexes(spans)) for spans in stored["groups"]]
    files = {
        file: FileReach(groups[importers], groups[loaders], digests, {key: groups[at] for key, at in callers.items()})
        for file, (importers, loaders, digests, callers) in stored["files"].items()
    }
    return ReachMap(stored["subjects"], stored["seconds"], files, stored["suites"])


def format_map(reach: ReachMap) -> str:
    """Each distinct set of checks is written once, as spans of their places in the list."""
    seconds = dict(sorted(reach.seconds.items()))
    places = {name: index for index, name in enumerate(seconds)}
    groups: dict[Checks, int] = {}

    def group(checks: Checks) -> int:
        return groups.setdefault(checks, len(groups))

    files = {
        file: [group(it.importers), group(it.loaders), it.digests, {key: group(c) for key, c in it.callers.items()}]
        for file, it in sorted(reach.files.items())
    }
    spans = ",\n".join(json.dumps(_spans(places[name] for name in checks)) for checks in groups)
    tables: dict[str, Mapping[str, object]] = {
        "subjects": reach.subjects,
        "suites": reach.suites,
        "seconds": seconds,
        "files": files,
    }
    written = "".join(f'"{name}": {{\n{_one_line_each(table)}\n}},\n' for name, table in tables.items())
    return f'{{\n{written}"groups": [\n{spans}\n]\n}}\n'


def _one_line_each(table: Mapping[str, object]) -> str:
    return ",\n".join(f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in table.items())


def _spans(indexes: Iterable[int]) -> str:
    runs = ([index for _, index in run] for _, run in itertools.groupby(enumerate(sorted(indexes)), _offset))
    return " ".join(f"{run[0]}-{run[-1]}" for run in runs)


def _offset(pair: tuple[int, int]) -> int:
    return pair[1] - pair[0]


def _indexes(spans: str) -> Iterable[int]:
    ends = (span.split("-") for span in spans.split())
    return (index for first, last in ends for index in range(int(first), int(last) + 1))

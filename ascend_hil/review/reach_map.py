"""suites/reach.json: which checks ran each function of one release of verl. `make reach` traces it.

The map also has a digest of each file of checks, so that an edited check is not judged by its old trace.
"""

import functools
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ascend_hil.paths import DATA, root
from ascend_hil.ranks.blame import SHARED_BY_CHECKS
from ascend_hil.subjects.digests import digest_of, file_hash, file_hashes

Checks = frozenset[str]  # by `name_of`
MAPPED_SUBJECT = "verl"
# A package of ours that a file imports, or names as a module of rank programs.
_PACKAGE = re.compile(rf"\b(?:suites\.\w+|{'|'.join(map(re.escape, SHARED_BY_CHECKS))})\b".encode())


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


@functools.cache
def digests_of_test_files() -> dict[str, str]:
    """By path. Each covers the file, the fixtures, the adapters, and the helpers of each folder that it uses."""
    shared = {"fixtures": root() / "fixtures", "adapters": DATA.parent / "subjects" / "verl_adapter"}
    common = {name: digest_of(file_hashes(folder, {})) for name, folder in shared.items()}
    digests = {}
    for file in sorted(root().glob("suites/*/test_*.py")):
        folders, waiting = set(), {f"suites.{file.parent.name}", *_packages_in(file)}
        while waiting:
            folders.add(folder := waiting.pop())
            waiting |= _helpers(folder)[1] - folders
        hashes = common | {folder: _helpers(folder)[0] for folder in folders} | {file.name: file_hash(file)}
        digests[file.relative_to(root()).as_posix()] = digest_of(hashes)[:12]
    return digests


def edited_test_files(traced: Mapping[str, str]) -> frozenset[str]:
    return frozenset(file for file, digest in digests_of_test_files().items() if traced.get(file) != digest)


def _one_line_each(table: Mapping[str, object]) -> str:
    return ",\n".join(f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in table.items())


def _spans(indexes: Iterable[int]) -> str:
    neighbours = itertools.groupby(enumerate(sorted(indexes)), key=lambda pair: pair[1] - pair[0])
    runs = ([index for _, index in run] for _, run in neighbours)
    return " ".join(f"{run[0]}-{run[-1]}" for run in runs)


def _indexes(spans: str) -> Iterable[int]:
    ends = (span.split("-") for span in spans.split())
    return (index for first, last in ends for index in range(int(first), int(last) + 1))


@functools.cache
def _helpers(name: str) -> tuple[str, set[str]]:
    """The digest of a folder's files other than checks, and the folders that they name."""
    top, name = name.split(".")
    folder = (root() / "suites" if top == "suites" else DATA.parent) / name
    hashes = {file: digest for file, digest in file_hashes(folder, {}).items() if not file.startswith("test_")}
    return digest_of(hashes), {package for file in hashes for package in _packages_in(folder / file)}


def _packages_in(file: Path) -> set[str]:
    return {name.decode() for name in _PACKAGE.findall(file.read_bytes())}

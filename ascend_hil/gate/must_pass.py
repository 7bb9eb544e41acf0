"""The must-pass list: every check that the suites collect, so that the gate can tell what a run left out."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB, read_own_toml, read_toml
from ascend_hil.paths import root
from ascend_hil.record.model import AREAS, LEVELS, Needs
from ascend_hil.text import toml_list, toml_value
from ascend_hil.validation import ShapeError, from_json, to_json

OUR_LIST = root() / "reports" / "must-pass.toml"
_PLACEHOLDER = "{generation}"
_HEADER = """\
# Every check that the suites collect. A policy chooses from it by generation, level and needs.
# Written by `python -m tools.must_pass`. A check's id is test[case].
"""


@dataclass(frozen=True)
class RequiredCheck:
    id: str
    generation: str
    area: str
    level: str
    needs: Needs


@dataclass(frozen=True)
class _Group:
    """The cases of one test that share their generations, level and needs."""

    test: str
    area: str
    level: str
    generations: tuple[str, ...]
    needs: Needs = field(default_factory=Needs)
    cases: tuple[str, ...] = (_PLACEHOLDER,)


def load_must_pass(path: Path) -> list[RequiredCheck]:
    if os.path.realpath(path) == os.path.realpath(OUR_LIST):
        return list(_our_list())
    return _entries(read_toml(path, "must-pass list", 4 * MIB), path)


def format_must_pass(entries: Iterable[RequiredCheck]) -> str:
    """Sorted, with a line for each case, so that a change to the suites is a small diff."""
    generations = defaultdict(set)
    for entry in entries:
        test, _, case = entry.id.partition("[")
        case = re.sub(rf"(?<![^-]){re.escape(entry.generation)}(?![^-])", _PLACEHOLDER, case[:-1], count=1)
        generations[test, entry.area, entry.level, entry.needs, case].add(entry.generation)
    cases = defaultdict(list)
    for (test, area, level, needs, case), names in generations.items():
        cases[test, area, level, tuple(sorted(names)), needs].append(case)
    blocks = [_format_group(_Group(*key, tuple(sorted(found)))) for key, found in cases.items()]
    return "\n".join([_HEADER, *sorted(blocks)])


@dataclass(frozen=True)
class _File:
    check: tuple[_Group, ...]


@functools.cache
def _our_list() -> list[RequiredCheck]:
    return _entries(read_own_toml(OUR_LIST), OUR_LIST)


def _entries(table: object, path: Path) -> list[RequiredCheck]:
    try:
        groups = from_json(_File, table).check
        for group in groups:
            if group.level not in LEVELS or group.area not in AREAS:
                raise ShapeError(f"{group.test} has an unknown level or area")
    except ShapeError as error:
        raise HilError(f"the must-pass list {path} is not valid: {error}", "Correct or regenerate it.") from None
    return [
        RequiredCheck(_check_id(group.test, case, generation), generation, group.area, group.level, group.needs)
        for group in groups
        for generation in group.generations
        for case in group.cases
    ]


def _check_id(test: str, case: str, generation: str) -> str:
    return f"{test}[{case.replace(_PLACEHOLDER, generation, 1)}]" if case else test


def _format_group(group: _Group) -> str:
    lines = ["[[check]]"]
    lines += [f"{key} = {toml_value(getattr(group, key))}" for key in ("test", "area", "level", "generations")]
    usual = to_json(Needs())
    if needs := {key: value for key, value in to_json(group.needs).items() if value != usual[key]}:
        lines.append(f"needs = {toml_value(needs)}")
    if group.cases != (_PLACEHOLDER,):
        lines += toml_list("cases", group.cases)
    return "\n".join(lines) + "\n"

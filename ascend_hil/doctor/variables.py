"""The environment variables that `doctor` reads, what it may keep of them, and the values that break a job."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ascend_hil.doctor.model import Facts, NodeProblem
from ascend_hil.files import read_own_toml
from ascend_hil.paths import DATA
from ascend_hil.validation import from_json

TOOLKIT_VARIABLE = "ASCEND_TOOLKIT_HOME"
_LEFT_OUT = "..."
_BARE = r"(?:(?![;&|`]|,[\w\"']+=)[!-~]){0,300}"  # it ends where the shell's next command or the next variable starts
_VALUE = rf"""["']?\]?(?: = |=|: |:(?=["'])| \| )(?:"([^"]{{0,300}})"|'([^']{{0,300}})'|({_BARE}))"""
_COMMENT = re.compile(r"[> ]*#")


@dataclass(frozen=True)
class Harm:
    name: str
    value: str  # a regular expression
    problem: str
    remedy: str
    source: str
    unless: str = ""  # a variable that, when set, takes this one's place
    not_on: tuple[str, ...] = ()  # generations that ignore it


@functools.cache
def harms() -> tuple[Harm, ...]:
    return tuple(from_json(Harm, row) for row in read_own_toml(DATA / "variables.toml")["variable"])


@functools.cache
def _harmless_parts() -> dict[str, str]:
    return from_json(dict[str, str], read_own_toml(DATA / "variables.toml")["harmless"])


def harmless(name: str, value: str) -> str:
    """The part of a known variable's value that has that variable's shape. `...` stands for any other text."""
    kept = re.search(_harmless_parts()[name], value, re.ASCII)
    if kept is None:
        return _LEFT_OUT if value else ""
    before = _LEFT_OUT if kept.start() > 0 else ""
    after = _LEFT_OUT if kept.end() < len(value) else ""
    return before + kept[0] + after


def harmless_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: harmless(name, environment[name]) for name in _harmless_parts() if name in environment}


def variable_findings(facts: Facts) -> Iterator[NodeProblem]:
    for harm in harms():
        if facts.environment.get(harm.unless) or facts.generation in harm.not_on:
            continue
        values = facts.conflicts.get(harm.name) or (facts.environment.get(harm.name, ""),)
        if found := next(filter(None, (re.search(harm.value, each) for each in values)), None):
            yield NodeProblem("warning", "environment", f"{harm.name}={found[0]}: {harm.problem}", harm.remedy)


def variables_in(lines: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The values of the known variables, as written. Only their `harmless` part may be kept or shown."""
    setting = re.compile(rf"\b({'|'.join(_harmless_parts())}){_VALUE}", re.ASCII)
    found: dict[str, dict[str, None]] = {}
    for line in lines:
        for name, double, single, bare in () if _COMMENT.match(line) else setting.findall(line):
            value = double or single or bare.rstrip(",.)}\"'\\")
            if not re.search("[$<{]", value):  # only the shell knows that value
                found.setdefault(name, {})[value] = None
    return {name: tuple(values) for name, values in found.items()}

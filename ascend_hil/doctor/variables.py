"""Environment variables that are known to break training or a colocated rollout, and finding them in a paste."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascend_hil.doctor.devices import RAY_NOSET_VARIABLE
from ascend_hil.doctor.model import Facts, Finding
from ascend_hil.files import read_own_toml
from ascend_hil.node.cann import HOME_VARIABLE
from ascend_hil.node.mask import MASK_VARIABLE, MOUNT_VARIABLE
from ascend_hil.paths import DATA
from ascend_hil.text import one_line
from ascend_hil.validation import from_json

TOOLKIT_VARIABLE = "ASCEND_TOOLKIT_HOME"
_VALUE = r"""["']?\]?(?: = |=|: | \| )(?:"([^"]{0,300})"|'([^']{0,300})'|([!-~]{0,300}))"""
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


def variable_findings(facts: Facts) -> Iterator[Finding]:
    for harm in harms():
        if facts.environment.get(harm.unless) or facts.generation in harm.not_on:
            continue
        values = facts.conflicts.get(harm.name) or (facts.environment.get(harm.name, ""),)
        if value := next((each for each in values if re.search(harm.value, each)), None):
            yield Finding("warning", "environment", f"{harm.name}={one_line(value, 80)}: {harm.problem}", harm.remedy)


def variables_in(lines: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The values of the variables that `doctor` judges. No other is read, so no secret is."""
    names = {HOME_VARIABLE, TOOLKIT_VARIABLE, MASK_VARIABLE, MOUNT_VARIABLE, RAY_NOSET_VARIABLE}
    names.update(harm.name for harm in harms())
    setting = re.compile(rf"\b({'|'.join(sorted(names))}){_VALUE}", re.ASCII)
    found: dict[str, dict[str, None]] = {}
    for line in lines:
        for name, double, single, bare in () if _COMMENT.match(line) else setting.findall(line):
            value = double or single or bare.rstrip(",;.|)\"'\\")
            if not re.search("[$<{]", value):  # only the shell knows that value
                found.setdefault(name, {})[value] = None
    return {name: tuple(values) for name, values in found.items()}

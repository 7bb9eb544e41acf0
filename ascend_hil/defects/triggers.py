"""The conditions under which a user's job meets a known defect. docs/developing.md explains how to write them."""

import json
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ascend_hil.node.generations import GENERATIONS

Facts = Callable[[str], Any]  # None for an option that is not set

_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">": lambda found, bound: isinstance(found, int | float) and found > bound,
    "has": lambda found, item: isinstance(found, list) and item in found,
}
_CONDITION = re.compile(rf"(?P<negated>not )?(?P<fact>[\w.]+)(?: (?P<test>{'|'.join(_TESTS)}) (?P<operand>\S+))?")
_FACT = re.compile(r"\{([\w.]+)\}")


@dataclass(frozen=True)
class Trigger:
    when: tuple[str, ...]  # all must hold
    avoid: tuple[str, ...] = ()  # each is enough, and may have several overrides with spaces between them
    only_with: str = ""  # what else it takes, which no config shows. Without it, the job is certain to meet the defect
    generations: tuple[str, ...] = GENERATIONS

    def __post_init__(self) -> None:
        if not self.when:
            raise ValueError("a trigger needs a condition")
        if wrong := [each for each in self.when if not _CONDITION.fullmatch(each)]:
            raise ValueError(f"{wrong[0]!r} is no condition; write FACT, not FACT, or FACT with ==, !=, > or has")
        if wrong := [word for each in self.avoid for word in each.split() if "=" not in word]:
            raise ValueError(f"{wrong[0]!r} is no override")
        if not self.generations or not set(self.generations) <= set(GENERATIONS):
            raise ValueError(f"generations must be some of {', '.join(GENERATIONS)}")

    @property
    def facts(self) -> list[str]:
        """Those that its conditions ask for."""
        return [parts["fact"] for each in self.when if (parts := _CONDITION.fullmatch(each))]

    def holds(self, facts: Facts) -> bool:
        return all(_holds(each, facts) for each in self.when)

    def remedies(self, facts: Facts) -> list[dict[str, Any]]:
        pairs = [[word.split("=", 1) for word in each.split()] for each in self.avoid]
        return [{key: _value(text, facts) for key, text in each} for each in pairs]


def _holds(condition: str, facts: Facts) -> bool:
    parts = _CONDITION.fullmatch(condition)
    assert parts
    found = facts(parts["fact"])
    if parts["test"]:
        found = any(_TESTS[parts["test"]](found, _value(each, facts)) for each in parts["operand"].split("|"))
    return bool(found) != bool(parts["negated"])


def _value(text: str, facts: Facts) -> Any:
    if named := _FACT.fullmatch(text):
        return facts(named[1])
    try:
        return json.loads(text)
    except ValueError:
        return text

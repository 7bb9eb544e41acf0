"""Some options change no result. Such an option takes effect if it changes the operations that a step runs."""

from dataclasses import dataclass
from typing import Any

import pytest

from ascend_hil.lab.launcher import Ranks
from ascend_hil.training.cases import Backend, Case


@dataclass(frozen=True)
class Toggle:
    without: Case
    given: Case

    @property
    def overrides(self) -> list[str]:
        return self.given.overrides


def toggles(backend: Backend, base: str, *lines: str) -> list[Any]:
    """In a line, the last word is the one that must take effect. Those before it are the setting that it needs."""
    return [
        pytest.param(
            Toggle(backend.case_of(" ".join([base, *line.split()[:-1]])), backend.case_of(f"{base} {line}")),
            id="-".join(word.rpartition(".")[2] for word in line.split()),
        )
        for line in lines
    ]


def assert_takes_effect(toggle: Toggle, among: list[Any], ranks: Ranks) -> None:
    """One launch serves all toggles. It ends with its first case again, to show that equal cases run alike."""
    cases = [case for each in among for case in (each.values[0].without, each.values[0].given)]
    distinct = [case for index, case in enumerate(cases) if case not in cases[:index]]
    steps = [(case.tiny_spec, case.setup) for case in (distinct[0], *distinct, distinct[0])]  # the first fills caches
    setup = distinct[0].setup
    program, seconds = setup.programs.digest_operations, 180 * len(steps)
    per_rank = ranks.run(program, steps, count=setup.ranks, seconds=seconds, shared=True, compiles=setup.compiles)
    _, *found, again = zip(*per_rank, strict=True)
    assert found[0] == again, "two steps with equal options ran other operations, so a difference shows nothing"
    assert found[distinct.index(toggle.given)] != found[distinct.index(toggle.without)], "the option changes nothing"

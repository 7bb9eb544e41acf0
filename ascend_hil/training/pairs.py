"""Pairwise testing: cases in which every two choices that can go together meet at least once.

`python -m tools.options` adds the cases that a new choice needs. It keeps the others, as their words are the ids of
checks.
"""

import functools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

Row = tuple[str, ...]  # a choice for each axis. "" leaves the default
Pair = tuple[tuple[int, str], tuple[int, str]]

_DRAWN = 3000


@dataclass(frozen=True)
class Pairs:
    file: Path  # one case on each line
    axes: Sequence[Row]
    needs: Mapping[str, set[str]]  # without these, verl refuses the word or ignores it
    never_together: Sequence[set[str]]

    @property
    def lines(self) -> list[str]:
        return self.file.read_text().splitlines()

    def missing(self, lines: Sequence[str]) -> set[Pair]:
        rows = [
            tuple(next((word for word in axis if word and f" {word} " in f" {line} "), "") for axis in self.axes)
            for line in lines
        ]
        return set().union(*self._candidates.values()).difference(*map(_pairs_of, rows))

    def completed(self, lines: Sequence[str]) -> list[str]:
        """Each new case is the candidate that has the most of the missing pairs."""
        missing, added = self.missing(lines), []
        while missing:
            row, pairs = max(self._candidates.items(), key=lambda candidate: len(candidate[1] & missing))
            missing -= pairs
            added.append(" ".join(filter(None, row)))
        return [*lines, *added]

    @functools.cached_property
    def _candidates(self) -> dict[Row, set[Pair]]:
        """Random cases, so many that they hold every possible pair."""
        draws, found = random.Random(0), dict[Row, set[Pair]]()
        for _ in range(10 * _DRAWN):
            drawn = [draws.choice(axis) for axis in self.axes]
            needed = {need for word in drawn for need in self.needs.get(word, ())}
            row = tuple(min(needed & set(axis), default=word) for axis, word in zip(self.axes, drawn, strict=True))
            has_its_needs = all(self.needs.get(word, set()) <= set(row) for word in row)
            if has_its_needs and not any(words <= set(row) for words in self.never_together):
                found[row] = _pairs_of(row)
            if len(found) == _DRAWN:
                break
        return found


def _pairs_of(row: Row) -> set[Pair]:
    return set(combinations(enumerate(row), 2))

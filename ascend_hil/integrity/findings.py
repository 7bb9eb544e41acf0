"""What is wrong with a weight, in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

_MOST_LINES = 12


class Look(StrEnum):
    MISSING = "missing"
    UNEXPECTED = "unexpected"  # never sent, or received once too often
    REORDERED = "reordered"
    RESHAPED = "reshaped"
    CAST = "cast"  # to another dtype, or through a narrower one
    STALE = "stale"  # the bytes of an earlier round
    SHIFTED = "shifted"  # the bytes of another tensor, or of another place in this one
    OVERWRITTEN = "overwritten"  # none of the above


@dataclass(frozen=True)
class Finding:
    name: str
    look: Look
    detail: str = ""
    first_bad_byte: int | None = None
    rank: int | None = None
    round: int | None = None

    def __str__(self) -> str:
        places = (("rank", self.rank), ("round", self.round))
        where = ", ".join(f"{word} {number}" for word, number in places if number is not None)
        byte = "" if self.first_bad_byte is None else f" from byte {self.first_bad_byte}"
        return ": ".join(filter(None, [where, f"{self.name} is {self.look}{byte}", self.detail]))


class WeightsDiffer(AssertionError):
    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        count, looks = len(self.findings), ", ".join(sorted({finding.look for finding in self.findings}))
        lines = [f"{count} bad weight{'s' * (count != 1)} ({looks})", *map(str, self.findings[:_MOST_LINES])]
        return "\n".join(lines + [f"and {count - _MOST_LINES} more"] * (count > _MOST_LINES))


def assert_intact(findings: Iterable[Finding]) -> None:
    __tracebackhide__ = True
    if found := list(findings):
        raise WeightsDiffer(found)

"""What is wrong with a weight, in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

_MOST_LINES = 12


class MismatchKind(StrEnum):
    MISSING = "missing"
    UNEXPECTED = "unexpected"  # never sent, or received once too often
    REORDERED = "reordered"
    RESHAPED = "reshaped"
    CAST = "cast"  # to another dtype, or through a narrower one
    STALE = "stale"  # the bytes of an earlier round
    SHIFTED = "shifted"  # the bytes of another tensor, or of another place in this one
    OVERWRITTEN = "overwritten"  # none of the above
    NOT_COMPARED = "not compared"  # both sides were empty


Look = MismatchKind  # public: the type of `Finding.look`


@dataclass(frozen=True)
class Finding:
    name: str
    look: MismatchKind
    detail: str = ""
    first_bad_byte: int | None = None
    rank: int | None = None
    round: int | None = None
    cast_to: str | None = None  # the dtype that it arrived in, if its values are exactly the cast of those sent
    bytes_of: str | None = None  # the other weight whose bytes it holds, all of them
    bad_bytes: int | None = None

    def __str__(self) -> str:
        places = (("rank", self.rank), ("round", self.round))
        where = ", ".join(f"{word} {number}" for word, number in places if number is not None)
        byte = "" if self.first_bad_byte is None else f" from byte {self.first_bad_byte}"
        what = (
            "no weight was compared" if self.look is MismatchKind.NOT_COMPARED else f"{self.name} is {self.look}{byte}"
        )
        return ": ".join(filter(None, [where, what, self.detail]))


class WeightsDiffer(AssertionError):
    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        count, looks = len(self.findings), ", ".join(sorted({finding.look for finding in self.findings}))
        lines = [f"{count} bad weight{'' if count == 1 else 's'} ({looks})", *map(str, self.findings[:_MOST_LINES])]
        if count > _MOST_LINES:
            lines.append(f"and {count - _MOST_LINES} more")
        return "\n".join(lines)


def assert_intact(findings: Iterable[Finding]) -> None:
    __tracebackhide__ = True
    if found := list(findings):
        raise WeightsDiffer(found)

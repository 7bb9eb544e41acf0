"""What `ascend-hil review` concluded. It is part of the record, so that every output gives the same verdict."""

from dataclasses import dataclass
from enum import StrEnum


class Effect(StrEnum):
    """What a change did to a check."""

    BROKEN = "broken"
    WORSE = "worse"  # it failed on the base too, but less or in another way
    NOT_JUDGED = "not_judged"
    FIXED = "mended"  # as stored records spell it
    STILL_FAILING = "still_failing"
    STILL_EXCUSED = "still_excused"  # judged on neither side, for the same stated cause

    @property
    def blocks(self) -> bool:
        return self in (Effect.BROKEN, Effect.WORSE, Effect.NOT_JUDGED)


@dataclass(frozen=True)
class Entry:
    """Checks that the change affected in one way, with one cause."""

    effect: Effect
    title: str
    checks: tuple[str, ...]  # the rest is about the first of these
    before: str
    after: str
    reproduce: str
    first_bad: str | None = None  # what --bisect found


@dataclass(frozen=True)
class Review:
    subject: str
    entries: tuple[Entry, ...]
    unreached: dict[str, tuple[int, ...]]  # by file, the changed statements that no check ran
    notes: tuple[str, ...]  # what ran, and why

    @property
    def passes(self) -> bool:
        return not any(entry.effect.blocks for entry in self.entries)

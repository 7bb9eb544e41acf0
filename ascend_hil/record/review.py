"""How a review's results compare with the base's. It is part of the record, and the verdict is derived from it."""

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
    def is_regression(self) -> bool:
        return self in (Effect.BROKEN, Effect.WORSE)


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
    narrowed_to: str = ""  # the areas and the level, where the user left checks out

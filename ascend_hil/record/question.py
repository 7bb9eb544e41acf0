"""What a run was made to answer: is this node ready, may this change be merged, will this job train correctly?

The record keeps the question apart from the results, so that a missing result shows.
"""

from dataclasses import dataclass, field
from enum import StrEnum


class About(StrEnum):
    """A release is not among these: its question comes from a policy, when the gate is asked."""

    NODE = "node"
    CHANGE = "change"
    JOB = "job"


@dataclass(frozen=True)
class Requirement:
    """One thing that must be judged: an area, a device, a changed file, a setting."""

    name: str
    judged_by: tuple[str, ...] = ()  # the ids of the checks, each of which needs a result
    why_not: str = ""  # why no check can judge it, or a part of it. That is always a gap


@dataclass(frozen=True)
class Question:
    about: About
    requirements: tuple[Requirement, ...]


@dataclass(frozen=True)
class MetDefect:
    id: str  # of a known defect, or a harmful variable as NAME=value
    title: str
    only_with: str  # empty where the job is certain to meet it
    avoid: tuple[str, ...]  # overrides, which go together
    workaround: str


@dataclass(frozen=True)
class JobReading:
    """What `ascend-hil recipe` knew of a job before anything ran. It holds no value that may be a secret."""

    job: str
    stack: str
    checkable: bool  # false where no run could judge its training
    defects: tuple[MetDefect, ...] = ()
    change: tuple[str, ...] = ()  # overrides that avoid those defects, by their conditions alone
    shrunk: tuple[str, ...] = ()
    ignored: dict[str, str] = field(default_factory=dict)  # by key, why it has no effect
    uncovered: dict[str, str] = field(default_factory=dict)  # by key, why it does not run as given
    out_of_scope: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def certain(self) -> list[MetDefect]:
        return [defect for defect in self.defects if not defect.only_with]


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

"""What a run was made to answer. The record keeps it apart from the results, so that a missing result shows."""

from dataclasses import dataclass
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

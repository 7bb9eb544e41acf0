"""A policy: which checks are required, which runs count, and what is refused or only shown."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.waivers import Waiver
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.model import AREAS, LEVELS
from ascend_hil.validation import ShapeError

ANY_STACK = "any"


class Rule(StrEnum):
    REFUSE = "refuse"
    SHOW = "show"


@dataclass(frozen=True)
class Recipe:
    """A job that ships. Its paths are relative to the policy file."""

    file: str  # in any form that `ascend-hil recipe --from` reads
    like: str | None = None  # a published model
    model: str | None = None  # a config.json, or its folder
    trainer: str | None = None

    def __post_init__(self) -> None:
        if self.trainer is not None:
            _require_among("trainer", (self.trainer,), ("ppo", "sft"))

    @property
    def name(self) -> str:
        return Path(self.file).name


@dataclass(frozen=True)
class Policy:
    """The fields are the keys of a policy file. reports/policies/release.toml holds their defaults."""

    name: str
    generations: tuple[str, ...]
    must_pass: str
    level: str
    hardware: bool
    cluster: bool
    devices: int  # checks that need more are not required
    may_be_absent: tuple[str, ...]
    stack: str
    max_age_days: float
    candidates: tuple[str, ...]  # what is being shipped: the same on all generations, while their images may differ
    mixed_commits: Rule
    dirty_checkout: Rule
    stand_in: Rule
    changed_limit: Rule
    pass_after_failure: Rule
    silent_defect: Rule
    not_applicable: Rule
    areas: tuple[str, ...] = AREAS
    waiver: tuple[Waiver, ...] = ()
    broad_waiver: Rule = Rule.SHOW
    long_waiver: Rule = Rule.SHOW
    max_waiver_days: int = 366
    recipes: tuple[Recipe, ...] = ()  # without any, a release is for every job

    def __post_init__(self) -> None:
        _require_among("generations", self.generations, GENERATIONS)
        _require_among("areas", self.areas, AREAS)
        _require_among("level", (self.level,), LEVELS)
        for key in ("devices", "max_age_days", "max_waiver_days"):
            if getattr(self, key) <= 0:
                raise ShapeError("must be more than 0", key)

    def requires(self, entry: RequiredCheck) -> bool:
        return (
            entry.generation in self.generations
            and entry.area in self.areas
            and LEVELS.index(entry.level) <= LEVELS.index(self.level)
            and entry.needs.devices <= self.devices
            and (self.hardware or not entry.needs.hardware)
            and (self.cluster or not entry.needs.cluster)
        )


def _require_among(key: str, given: tuple[str, ...], known: tuple[str, ...]) -> None:
    unknown = [name for name in given if name not in known]
    if unknown or not given:
        raise ShapeError(f"expected {', '.join(known)}; found {repr(unknown[0]) if unknown else 'nothing'}", key)

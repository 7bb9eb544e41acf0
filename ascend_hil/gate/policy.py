"""A policy says which checks are required, which runs count, and what is refused. This module also reads its file."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from ascend_hil import paths
from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml, read_toml
from ascend_hil.gate.must_pass import RequiredCheck
from ascend_hil.gate.waivers import Waiver
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.model import AREAS, LEVELS
from ascend_hil.text import count
from ascend_hil.validation import ShapeError, from_json

ANY_STACK = "any"
_T = TypeVar("_T")
_BUILT_IN = ("release", "ci")
# Each is tried on each check that did not pass.
_MAX_WAIVERS = 1000
_MAX_PATTERNS = 4000  # the entries of `checks`, in all waivers together
_LISTS = ("generations", "areas", "checks", "candidates", "may_be_absent", "recipes")
_VERBATIM = {"name", "must_pass", "stack", "reason", "link", "owner", "checks", "error", "defect"}
_VERBATIM |= {"check", "symptom", "findings"}  # in `seen`
_VERBATIM |= {"recipes", "file", "like", "model"}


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


def load_policy(name_or_file: str, waiver_files: Sequence[Path] = ()) -> Policy:
    path = _built_in(name_or_file) if name_or_file in _BUILT_IN else Path(name_or_file)
    if not path.suffix and not path.exists():
        raise HilError(f"there is no policy {name_or_file!r}", f"Name {', '.join(_BUILT_IN)} or a TOML file.")
    policy = _decode(Policy, {"name": name_or_file} | _settings(path), "policy", path)
    # It must not pass for a built-in policy.
    if name_or_file not in _BUILT_IN and policy.name.lower() in ("", *_BUILT_IN):
        policy = dataclasses.replace(policy, name=f"{policy.name} ({name_or_file})".strip())
    waivers = list(policy.waiver)
    _check_count(waivers, path)
    for file in waiver_files:
        waivers += _decode(_WaiverFile, _tidy(read_toml(file, "waiver file")), "waiver file", file).waiver
        _check_count(waivers, file)
    return dataclasses.replace(policy, waiver=tuple(dict.fromkeys(waivers)))


def _require_among(key: str, given: tuple[str, ...], known: tuple[str, ...]) -> None:
    unknown = [name for name in given if name not in known]
    if unknown or not given:
        raise ShapeError(f"expected {', '.join(known)}; found {repr(unknown[0]) if unknown else 'nothing'}", key)


@dataclass(frozen=True)
class _WaiverFile:
    waiver: tuple[Waiver, ...] = ()


def _check_count(waivers: Sequence[Waiver], path: Path) -> None:
    patterns = sum(len(waiver.checks) for waiver in waivers)
    for found, limit, what in (
        (len(waivers), _MAX_WAIVERS, "waivers"),
        (patterns, _MAX_PATTERNS, "entries of 'checks'"),
    ):
        if found > limit:
            raise HilError(
                f"with {path} there are {found:,} {what}, and the limit is {limit:,}",
                "Remove the expired ones, and name many checks at once with *.",
            )


def _built_in(name: str) -> Path:
    return paths.root() / "reports" / "policies" / f"{name}.toml"


def _settings(path: Path) -> dict[str, Any]:
    """What a file leaves out comes from `release`, so that an omission never weakens a policy."""
    settings = read_own_toml(path) if path in map(_built_in, _BUILT_IN) else _tidy(read_toml(path, "policy"))
    if isinstance(settings.get("must_pass"), str):
        settings["must_pass"] = str(path.parent / settings["must_pass"])
    if isinstance(settings.get("recipes"), list):
        settings["recipes"] = [_recipe(each, path.parent) for each in settings["recipes"]]
    if path == _built_in("release"):
        return settings
    parent = settings.pop("extends", "release")
    if parent not in _BUILT_IN:
        raise HilError(f"the policy {path} extends {parent!r}", f"It can extend {' or '.join(_BUILT_IN)}.")
    return _settings(_built_in(parent)) | settings


def _recipe(given: object, folder: Path) -> object:
    """A path alone stands for a table with only `file`. Windows writes paths with backslashes."""
    table = {"file": given} if isinstance(given, str) else given
    if not isinstance(table, dict):
        return table
    own = {key: table[key] for key in ("file", "model") if isinstance(table.get(key), str)}
    return table | {key: str(folder / text.replace("\\", "/")) for key, text in own.items()}


def _tidy(table: dict[str, Any]) -> dict[str, Any]:
    return {key: _tidy_value(key, value) for key, value in table.items()}


def _tidy_value(key: str, value: Any) -> Any:
    """Accept what has one clear meaning: "A5", one name for a list of one, a date in quotes, [waiver]."""
    if key == "expires":
        with contextlib.suppress(TypeError, ValueError):
            value = datetime.fromisoformat(value)
        return value.date() if isinstance(value, datetime) else value
    if (key in _LISTS and isinstance(value, str)) or (key in ("waiver", "recipes") and isinstance(value, dict)):
        value = [value]
    if isinstance(value, list):
        items = [_tidy(item) if isinstance(item, dict) else _tidy_text(key, item) for item in value]
        return list(dict.fromkeys(items)) if all(isinstance(item, str) for item in items) else items
    return _tidy_text(key, value)


def _tidy_text(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return value.strip() if key in _VERBATIM else value.strip().lower()


def _decode(cls: type[_T], settings: dict[str, Any], what: str, path: Path) -> _T:
    _refuse_drafts(settings.get("waiver"), what, path)
    try:
        return from_json(cls, settings)
    except ShapeError as error:
        raise HilError(f"the {what} {path} is not valid: {error}", "docs/release.md lists the keys.") from None


def _refuse_drafts(waivers: object, what: str, path: Path) -> None:
    tables = [table for table in waivers if isinstance(table, dict)] if isinstance(waivers, list) else []
    empty = [[key for key in ("owner", "reason") if table.get(key) == ""] for table in tables]
    if numbers := [number for number, keys in enumerate(empty, 1) if keys]:
        raise HilError(
            f"the {what} {path} has {count(len(numbers), 'unfilled draft')}: "
            f"'{empty[numbers[0] - 1][0]}' is empty in waiver {numbers[0]} of {len(tables)}",
            "Give each waiver an owner and a reason, or delete it.",
        )

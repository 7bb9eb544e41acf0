"""Reading policies and waivers, as people write them."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from ascend_hil import paths
from ascend_hil.errors import HilError
from ascend_hil.files import read_toml
from ascend_hil.gate.policy import Policy
from ascend_hil.gate.waivers import Waiver
from ascend_hil.text import count
from ascend_hil.validation import ShapeError, from_json

T = TypeVar("T")
BUILT_IN = ("release", "ci")
# Each is tried on each check that did not pass.
MAX_WAIVERS = 1000
MAX_PATTERNS = 4000  # the entries of `checks`, in all waivers together
_LISTS = ("generations", "areas", "checks", "candidates", "may_be_absent", "recipes")
_VERBATIM = {"name", "must_pass", "stack", "reason", "link", "owner", "checks", "error", "defect"}
_VERBATIM |= {"check", "symptom", "findings"}  # in `seen`
_VERBATIM |= {"recipes", "file", "like", "model"}


@dataclass(frozen=True)
class _WaiverFile:
    waiver: tuple[Waiver, ...] = ()


def load_policy(name_or_file: str, waiver_files: Sequence[Path] = ()) -> Policy:
    path = _built_in(name_or_file) if name_or_file in BUILT_IN else Path(name_or_file)
    if not path.suffix and not path.exists():
        raise HilError(f"there is no policy {name_or_file!r}", f"Name {', '.join(BUILT_IN)} or a TOML file.")
    policy = _decode(Policy, {"name": name_or_file} | _settings(path), "policy", path)
    if name_or_file not in BUILT_IN and policy.name.lower() in ("", *BUILT_IN):  # it must not pass for the built-in one
        policy = dataclasses.replace(policy, name=f"{policy.name} ({name_or_file})".strip())
    waivers = list(policy.waiver)
    _check_count(waivers, path)
    for file in waiver_files:
        waivers += _decode(_WaiverFile, _tidy(read_toml(file, "waiver file")), "waiver file", file).waiver
        _check_count(waivers, file)
    return dataclasses.replace(policy, waiver=tuple(dict.fromkeys(waivers)))


def _check_count(waivers: Sequence[Waiver], path: Path) -> None:
    patterns = sum(len(waiver.checks) for waiver in waivers)
    for found, limit, what in ((len(waivers), MAX_WAIVERS, "waivers"), (patterns, MAX_PATTERNS, "entries of 'checks'")):
        if found > limit:
            raise HilError(
                f"with {path} there are {found:,} {what}, and the limit is {limit:,}",
                "Remove the expired ones, and name many checks at once with *.",
            )


def _built_in(name: str) -> Path:
    return paths.root() / "reports" / "policies" / f"{name}.toml"


def _settings(path: Path) -> dict[str, Any]:
    """What a file leaves out comes from `release`, so that an omission never weakens a policy."""
    settings = _tidy(read_toml(path, "policy"))
    if isinstance(settings.get("must_pass"), str):
        settings["must_pass"] = str(path.parent / settings["must_pass"])
    if isinstance(settings.get("recipes"), list):
        settings["recipes"] = [_recipe(each, path.parent) for each in settings["recipes"]]
    if path == _built_in("release"):
        return settings
    parent = settings.pop("extends", "release")
    if parent not in BUILT_IN:
        raise HilError(f"the policy {path} extends {parent!r}", f"It can extend {' or '.join(BUILT_IN)}.")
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


def _decode(cls: type[T], settings: dict[str, Any], what: str, path: Path) -> T:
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

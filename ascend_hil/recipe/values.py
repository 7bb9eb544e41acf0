"""Takes out of a job every value that is not known to be harmless, and refuses those that verl would not know.

All later steps get only what `without_secrets` returns. So no secret reaches verl, a rank, a log or the record.
data/values.toml says what is known.
"""

import functools
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ascend_hil.doctor.variables import harms
from ascend_hil.errors import HilError
from ascend_hil.files import read_own_toml
from ascend_hil.globs import matches_any
from ascend_hil.paths import DATA
from ascend_hil.recipe.interpolation import is_unexpanded, is_unresolved
from ascend_hil.recipe.job import VARIABLES, WITHHELD, JobConfig, parents_of
from ascend_hil.recipe.keys import (
    OTHER_VERL,
    Registry,
    can_register_more,
    is_a_choice_in,
    is_listed,
    near_miss,
    registered,
)
from ascend_hil.recipe.parsing import PRINT_THE_CONFIG
from ascend_hil.validation import from_json

_LARGEST = 2**31  # no option that we read needs more, and an account's number has more digits
_WORD = r"(?:[a-z]{1,16}(?:\d{1,2}[a-z]{0,4})?|\d{1,2})"
_BAND = re.compile(r"\d{1,2}(?:\.\d{1,4})?_\d{1,2}(?:\.\d{1,4})?")
_NAME = re.compile(rf"_?{_WORD}(?:_{_WORD}){{0,9}}_?")


@dataclass(frozen=True)
class _Table:
    read: tuple[str, ...]
    unread: tuple[str, ...]
    numbers: tuple[str, ...]
    tables: tuple[str, ...]
    may_be_text: tuple[str, ...]
    registry: tuple[Registry, ...]
    choices: dict[str, tuple[str, ...]]
    passed_on: dict[str, tuple[str, ...]]


@functools.cache
def value_table() -> _Table:
    return from_json(_Table, read_own_toml(DATA / "values.toml"))


def without_secrets(job: JobConfig, environment: Mapping[str, str]) -> JobConfig:
    """A variable that `environment` has alike is left out, because ranks inherit it."""
    settings = {}
    for key, value in job.settings.items():
        name = _harmless_key(job, key)
        if not key.startswith(VARIABLES):
            settings[name] = _harmless_value(job, key, value) if name == key else WITHHELD
        elif (kept := _harmless_variable(key.removeprefix(VARIABLES), str(value), environment)) is not None:
            settings[name] = kept
    return replace(job, settings=settings)


def withheld_keys(job: JobConfig) -> list[str]:
    return [key for key, value in job.settings.items() if value == WITHHELD]


def _harmless_key(job: JobConfig, key: str) -> str:
    """The keys within a table that the user gave as a value are data too. Only the name of an option stays."""
    if key in job.defaults or is_listed(key):
        return key
    section = next((it for it in reversed(parents_of(key)) if _is_known(job, it)), "")
    default = job.defaults.get(section, {})
    if default != {} and not _is_open(job, section):
        if _is_read(section) and default is not None and "${" not in str(default):
            raise HilError(f"{section} takes no keys below it", "Give it one value.")
        return f"{section}.{WITHHELD}"
    name, _, deeper = key.removeprefix(f"{section}.").partition(".")
    if not _NAME.fullmatch(name.lower() if key.startswith(VARIABLES) and name.isupper() else name):
        name, deeper = WITHHELD, ""
    return ".".join(filter(None, [section, name, WITHHELD if deeper else ""]))


def _is_known(job: JobConfig, key: str) -> bool:
    return key in job.sections or key in job.defaults or _is_open(job, key)


def _is_open(job: JobConfig, key: str) -> bool:
    """Whether the keys below it are options, although verl's files list none."""
    parent = key.rpartition(".")[0]
    is_listed_table = matches_any(value_table().tables, key) and (parent in job.sections or parent in job.defaults)
    return is_listed_table or VARIABLES.startswith(f"{key}.")


def _harmless_value(job: JobConfig, key: str, value: Any) -> Any:
    if value is None or value in (WITHHELD, [], {}):
        return value
    default = job.bare.get(key) if key in job.defaults else None
    if _takes_numbers(key, default):
        return _numbers(key, value, default)
    if words := _verls_words(job, key):
        return _name(job, key, value, words, default)
    passed_on = _words_at(value_table().passed_on, key)
    if passed_on:
        _require_a_value(key, value)
    return value if all(isinstance(it, bool) or it in passed_on for it in _items(value)) else WITHHELD


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_read(key: str) -> bool:
    return matches_any(value_table().read, key) and not matches_any(value_table().unread, key)


def _require_a_value(key: str, value: Any) -> None:
    if _is_read(key) and is_unexpanded(value):
        raise HilError(f"the value of {key} was not expanded by a shell", PRINT_THE_CONFIG)
    if _is_read(key) and is_unresolved(value):
        raise HilError(f"the interpolation in {key} has no value here", "Write the value out.")


def _takes_numbers(key: str, default: Any) -> bool:
    """True and False are numbers too."""
    if default is None:
        return matches_any(value_table().numbers, key)
    return default != [] and all(isinstance(each, int | float) for each in _items(default))


def _numbers(key: str, value: Any, default: Any) -> Any:
    is_pair = key.endswith("betas")
    if is_pair:
        fits = isinstance(value, list) and len(value) == 2
    else:
        fits = isinstance(value, list) == isinstance(default, list)
    if fits and all(isinstance(it, int | float) and (abs(it) < _LARGEST or it == math.inf) for it in _items(value)):
        return value
    _require_a_value(key, value)
    may_be_text = matches_any(value_table().may_be_text, key)
    if may_be_text and _BAND.fullmatch(str(value)):
        return value
    if may_be_text or not _is_read(key):
        return WITHHELD
    wanted = "a list of 2 numbers" if is_pair else f"a number below {_LARGEST:,}"
    wanted = "True or False" if isinstance(default, bool) else wanted
    raise HilError(f"{key} has a value of the wrong kind", f"Give {wanted}.")


def _words_at(table: Mapping[str, tuple[str, ...]], key: str) -> tuple[str, ...]:
    return next((words for pattern, words in table.items() if matches_any((pattern,), key)), ())


def _verls_words(job: JobConfig, key: str) -> Collection[str]:
    if key not in job.defaults:
        return ()
    registry = next((each for each in value_table().registry if matches_any(each.keys, key)), None)
    return (registry and registered(job.configs.parents[1], registry)) or _words_at(value_table().choices, key)


def _name(job: JobConfig, key: str, value: Any, words: Collection[str], default: Any) -> Any:
    """For a key whose value verl itself looks up."""
    in_a_registry = any(matches_any(each.keys, key) for each in value_table().registry)

    def is_known(word: Any) -> bool:
        if not isinstance(word, str):
            return False
        return word in words or (
            not in_a_registry and word.isprintable() and is_a_choice_in(job.configs.parents[1], word, words)
        )

    unknown = [each for each in (_items(value) if isinstance(default, list) else [value]) if not is_known(each)]
    if not unknown:
        return value
    _require_a_value(key, value)
    if is_unexpanded(value) or is_unresolved(value) or (in_a_registry and can_register_more(job)):
        return WITHHELD
    if meant := near_miss(str(unknown[0])[:100], words):  # so it is no secret
        raise HilError(f"this verl has no {key}={unknown[0]}", f"Did you mean {meant}?")
    raise HilError(f"this verl does not know the value of {key}", f"Use {', '.join(sorted(words))}, or {OTHER_VERL}.")


def _harmless_variable(name: str, value: str, environment: Mapping[str, str]) -> str | None:
    """What may be kept of its value. None where the run has the same value by itself."""
    own = [harm for harm in harms() if harm.name == name]
    if found := next(filter(None, (re.search(harm.value, value) for harm in own)), None):
        return found[0]
    if own and re.fullmatch("[0-9]", value):
        return value
    return None if environment.get(name) == value else WITHHELD

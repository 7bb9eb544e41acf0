"""Resolves the user's own `${...}` with bounded work. A few lines of them can stand for terabytes of text.

They are masked as they are read, so that OmegaConf never follows one by itself. Then each is resolved alone.
"""

import re
from collections.abc import Callable
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ascend_hil.errors import HilError
from ascend_hil.recipe.job import JobConfig, selected
from ascend_hil.recipe.parsing import require_at_most
from ascend_hil.text import one_line

_MASK = "\uff04{"  # with a full-width dollar sign
_UNEXPANDED = "\uff04shell "  # marks text that has a variable of the shell's
_MAX_IN_ALL, _MAX_IN_ONE_VALUE, _MAX_CHAIN, _MAX_LENGTH = 200, 16, 6, 4000
# ${a.b} and ${oc.env:NAME} are OmegaConf's.
SHELL_VARIABLE = re.compile(r"\$\{[!#]?(\w++)(?:[^\w.}][^}]{0,200})?\}|\$(\w+)|\$\(|`")


def masked(value: Any) -> Any:
    return _map_strings(value, lambda it: unexpanded(it) if SHELL_VARIABLE.search(it) else it.replace("${", _MASK))


def unexpanded(text: str) -> str:
    return _UNEXPANDED + text.replace("${", "$")


def is_unexpanded(value: Any) -> bool:
    return _UNEXPANDED in str(value)


def is_unresolved(value: Any) -> bool:
    return _MASK in str(value)


def resolved(job: JobConfig) -> JobConfig:
    """One that has no value stays masked. That matters only for some keys."""
    pending = {key: value for key, value in job.settings.items() if is_unresolved(value)}
    require_at_most(str(list(pending.values())).count(_MASK), _MAX_IN_ALL, "interpolations")
    for _ in range(_MAX_CHAIN):
        trial = job.with_settings({})  # it has a config of its own
        found = {key: _resolved_alone(trial, key, value) for key, value in pending.items()}
        done = {key: value for key, value in found.items() if not is_unresolved(value)}
        if not done:
            break
        job, pending = job.with_settings(done), {key: value for key, value in pending.items() if key not in done}
    return job


def _resolved_alone(trial: JobConfig, key: str, value: Any) -> Any:
    require_at_most(str(value).count(_MASK), _MAX_IN_ONE_VALUE, "interpolations in one value")
    try:
        OmegaConf.update(trial.config, key, _map_strings(value, lambda text: text.replace(_MASK, "${")), merge=False)
        found = selected(trial.config, key)
    except (HilError, OmegaConfBaseException, RecursionError):
        found = value
    OmegaConf.update(trial.config, key, value, merge=False)
    if len(str(found)) > max(_MAX_LENGTH, len(str(value))):
        raise HilError(
            f"the interpolations of {one_line(key, 120)} give more than {_MAX_LENGTH:,} characters",
            "Write its value out.",
        )
    return value if "${" in str(found) else found


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_map_strings(each, change) for each in value]
    if isinstance(value, dict):
        return {key: _map_strings(each, change) for key, each in value.items()}
    return change(value) if isinstance(value, str) else value

"""From what a user gives to a Job. verl's own YAML files and Hydra decide what each override means.

The job still has its secrets. values.py takes them out, and no error here quotes a value.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ascend_hil.errors import HilError
from ascend_hil.recipe import groups
from ascend_hil.recipe.bounds import MAX_DEPTH, MAX_KEY, MAX_OVERRIDES, MAX_VALUES, require_at_most, require_small
from ascend_hil.recipe.documents import PRINT_THE_CONFIG
from ascend_hil.recipe.entries import with_its_config
from ascend_hil.recipe.interpolation import SHELL_VARIABLE, is_unresolved, masked, resolved, unexpanded
from ascend_hil.recipe.job import VARIABLES, JobConfig, Settings, flattened, is_key, parents_of, plain
from ascend_hil.recipe.keys import may_be_added, unknown_key
from ascend_hil.recipe.paste import Paste
from ascend_hil.text import one_line

_FLAGS_WITH_A_VALUE = ("--config-name", "-cn", "--config-path", "-cp", "--config-dir", "-cd", "--cfg", "-c")
_ALL_ARGUMENTS = re.compile(r"\$[@*]|\$\{[@*][^}]*\}")
_HYDRAS_OWN = ("hydra.", "hydra/")
_HYDRAS_VARIABLES = "hydra.job.env_set"  # which it sets for the job
_MAIN_SECTIONS = {
    "ppo": ("actor_rollout_ref", "algorithm", "data", "trainer"),
    "sft": ("model", "engine", "optim", "data", "trainer"),
}


def job_from(configs: Path, paste: Paste, more: Sequence[str] = (), trainer: str | None = None) -> JobConfig:
    """`more` overrides come after the paste's."""
    entry, paste = paste.entry, with_its_config(paste) if paste.entry else paste
    flags, words = _without_flags([*paste.arguments, *more])
    given = _flat_config(paste.config or {})
    by_defaults = groups.named_by_defaults(given.pop("defaults", []))
    by_flags = groups.named_by_flags(flags)
    trainer = trainer or paste.trainer or by_flags[0] or by_defaults[0]
    trainer = trainer or groups.trainer_of([*given, *map(_key_of, words)])
    chosen = dict(groups.shown_by(given, trainer)) | by_defaults[1] | by_flags[1]
    choices = [word for word in words if _key_of(word) in groups.GROUPS[trainer] or "@" in _key_of(word)]
    _require_expanded([*map(_key_of, words), *choices])
    job = groups.job_with(configs, trainer, chosen | {_key_of(word): word.partition("=")[2] for word in choices})
    given = {key: value for key, value in given.items() if key not in groups.GROUPS[trainer]}
    job = job.with_settings({f"{VARIABLES}{name}": masked(value) for name, value in paste.variables.items()})
    job = resolved(_with_overrides(_with_config(job, given), [word for word in words if word not in choices]))
    if not (entry or _is_whole(job, given)):  # in a whole one, Hydra has let each key pass
        for key in given:
            if key not in job.defaults and key not in job.sections and not may_be_added(job, key):
                raise unknown_key(job, key)
    return replace(job, entry=entry)


def _key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def _without_flags(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    require_at_most(len(arguments), MAX_OVERRIDES, "overrides")
    require_small(" ".join(arguments))
    flags, words, rest = {}, [], iter(arguments)
    for word in rest:
        flag, has_value, value = word.partition("=")
        if flag in _FLAGS_WITH_A_VALUE:
            flags[flag] = value if has_value else next(rest, "")
        elif word not in ("", "--resolve") and not _ALL_ARGUMENTS.fullmatch(word):
            _require_short(_key_of(word))
            is_variable = _key_of(word).startswith(_HYDRAS_VARIABLES)
            words.append(f"++{_as_variable(word.lstrip('+'))}" if is_variable else word)
    return flags, [word for word in words if not _key_of(word).startswith(_HYDRAS_OWN)]


def _as_variable(key: str) -> str:
    return key.replace(_HYDRAS_VARIABLES, VARIABLES.removesuffix("."), 1)


def _require_short(key: str) -> None:
    require_at_most(len(key), MAX_KEY, "characters in one key")
    require_at_most(key.count("."), MAX_DEPTH, "parts in one key")


def _flat_config(config: dict[str, Any]) -> dict[str, Any]:
    if not all(map(is_key, config)):
        raise HilError("a key at the top of the config is not a name", "Write each as in verl's config.")
    given: dict[str, Any] = {}
    for key, value in flattened(config):
        _require_short(key)
        if given.setdefault(key, value) is not value:
            raise HilError(f"the config sets {key} twice", "Keep the one that the job uses.")
    require_at_most(len(given), MAX_VALUES, "values")
    given = {_as_variable(key) if key.startswith(f"{_HYDRAS_VARIABLES}.") else key: it for key, it in given.items()}
    return {key: value for key, value in given.items() if not f"{key}.".startswith(_HYDRAS_OWN)}


def _require_expanded(texts: Sequence[str]) -> None:
    for text in texts:
        if found := SHELL_VARIABLE.search(text):
            name = found[1] or found[2]
            raise HilError(f"{f'${name}' if name else 'a command'} was not expanded by a shell", PRINT_THE_CONFIG)


def _is_whole(job: JobConfig, given: Settings) -> bool:
    """Whether Hydra or verl printed it. Only verl's own files name its classes."""
    return any(key.endswith("._target_") and job.defaults.get(key) == value for key, value in given.items())


def _with_config(job: JobConfig, given: Settings) -> JobConfig:
    settings = {key: masked(value) for key, value in given.items() if _differs(job, key, value)}
    job = job.with_settings(_without_empty_sections(job, settings))
    if not _is_whole(job, given):
        return job
    lacking = _lacking(job, given)
    if section := next((name for name in _MAIN_SECTIONS[job.trainer] if name in lacking), None):
        raise HilError(f"the printed config is cut short: it has no section {section}", "Paste it whole.")
    job = replace(job, lacking=lacking)
    return job if any(map(is_unresolved, settings.values())) else _following_again(job)


def _without_empty_sections(job: JobConfig, settings: Settings) -> Settings:
    """YAML reads a heading with nothing below it as null. Any other value in a section's place is a mistake."""
    for key, value in settings.items():
        if key in job.sections and value not in (None, {}):
            raise HilError(f"{key} is a section of the config, and takes no value", "Set the keys below it.")
    return {key: value for key, value in settings.items() if key not in job.sections}


def _differs(job: JobConfig, key: str, value: Any) -> bool:
    return key not in job.defaults or job.defaults[key] != value


def _lacking(job: JobConfig, config: Settings) -> tuple[str, ...]:
    """The outermost keys of verl's own that the config does not have. One whose default is null is not missed."""
    present = {*config, *(parent for key in config for parent in parents_of(key))}
    missed = (key for key, value in job.defaults.items() if value is not None and key != "model_engine")
    outermost = (next((it for it in (*parents_of(key), key) if it not in present), None) for key in missed)
    return tuple(dict.fromkeys(filter(None, outermost)))


def _following_again(job: JobConfig) -> JobConfig:
    """In a resolved config, a value that only follows another looks as if the user had set it."""
    leaders = tuple(f"{key}." for key, value in job.defaults.items() if "${" in str(value))
    followers = [key for key in job.settings if f"{key}.".startswith(leaders)]
    bare = job.without(followers)
    return job.without(key for key in followers if masked(bare.get(key)) == job.settings[key])


def _with_overrides(job: JobConfig, words: Sequence[str]) -> JobConfig:
    if not words:
        return job
    config, parser = job.with_settings({}).config, OverridesParser.create()
    OmegaConf.set_struct(config, True)
    for place, word in enumerate(words, start=1):
        override = _parsed(parser, word, place)
        try:
            ConfigLoaderImpl._apply_overrides_to_config([override], config)
        except (HydraException, OmegaConfBaseException, TypeError, ValueError):
            raise _refused(job, override, set(dict(flattened(plain(config))))) from None
    found = dict(flattened(plain(config)))
    require_at_most(len(found), MAX_VALUES, "values")
    # The SFT trainer has as many devices as torchrun starts, so there the default says something too.
    said = {"trainer.n_gpus_per_node"} & set(map(_key_of, words)) if job.trainer == "sft" else set()
    settings = {key: value for key, value in found.items() if _differs(job, key, value) or key in said}
    lacking = tuple(dict.fromkeys([*job.lacking, *_lacking(job, found)]))
    return replace(job, settings=_without_empty_sections(job, settings), lacking=lacking)


def _parsed(parser: OverridesParser, word: str, place: int) -> Override:
    start, _, text = word.partition("=")
    has_variable = SHELL_VARIABLE.search(text)  # Hydra's grammar may not take it, and its value may not matter
    try:
        override = parser.parse_override(f"{start}=null" if has_variable else word)
    except (HydraException, RecursionError):
        named = text and is_key(_key_of(word))
        raise HilError(
            f"Hydra cannot read the value of {_key_of(word)}" if named else f"argument {place} is not an override",
            "Write key=value with no space around the =, and quote a value that has spaces or punctuation.",
        ) from None
    if override.is_sweep_override():
        raise HilError(f"{override.key_or_group} is given several values", "Give one, or write a list as [a,b].")
    return replace(override, _value=unexpanded(text) if has_variable else masked(override.value()))


def _refused(job: JobConfig, override: Override, present: set[str]) -> HilError:
    key = override.key_or_group
    if key not in present and not any(each.startswith(f"{key}.") for each in present):
        return unknown_key(job, key)
    if override.is_add():
        return HilError(f"Hydra cannot add {key}, as the config already has it", "Leave out the +, or write ++.")
    return HilError(f"Hydra refuses the override of {one_line(key, 120)}", "Check its value, and the keys within it.")

"""From what a user gives to a Job. verl's own YAML files and Hydra decide what each override means."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from ascend_hil.errors import HilError
from ascend_hil.options import load_options
from ascend_hil.recipe.job import CONFIG_NAMES, Job, Settings, composed, flattened, plain
from ascend_hil.recipe.keys import MODEL_PATHS, can_matter, nearest_key
from ascend_hil.recipe.paste import PRINT_THE_CONFIG, Paste
from ascend_hil.report.redact import REMOVED, Redactor
from ascend_hil.text import one_line

_GROUPS = {"ppo": ("model_engine",), "sft": ("engine", "optim")}
_CONFIG_FILES: dict[str, tuple[str, list[str]]] = {
    "ppo_trainer": ("ppo", []),
    "ppo_megatron_trainer": ("ppo", ["model_engine=megatron"]),
    "sft_trainer_engine": ("sft", []),
}
_FLAGS_WITH_A_VALUE = ("--config-name", "-cn", "--config-path", "-cp", "--config-dir", "-cd", "--cfg", "-c")
_ALL_ARGUMENTS = re.compile(r"\$[@*]|\$\{[@*][^}]*\}")
# ${a.b} and ${oc.env:NAME} are OmegaConf's.
_VARIABLE = re.compile(r"\$\{[!#]?\w+(?:[^\w.}][^}]*)?\}|\$\w+|\$\(.*\)|`.*`")
_ENGINE_SECTIONS = ("megatron", "veomni", "torchtitan", "automodel")
_CLASS_WORDS = {"mcore": "megatron", **{name: name for name in _ENGINE_SECTIONS}}


def job_from(configs: Path, paste: Paste, more: Sequence[str], trainer: str | None, has_shape: bool) -> Job:
    """`more` overrides come after the paste's. With `has_shape`, the model's path is not needed."""
    config_name, words = _without_flags([*paste.arguments, *more])
    named_trainer, implied = _CONFIG_FILES.get(config_name, (None, []))
    given = dict(flattened(paste.config or {}))
    keys = [*given, *map(_key_of, words)]
    trainer = trainer or paste.trainer or named_trainer or _trainer_of(keys)
    chosen = dict(each.split("=", 1) for each in (*implied, *_groups_in(given, trainer)))
    chosen |= {_key_of(word): word.partition("=")[2] for word in words if _key_of(word) in _GROUPS[trainer]}
    _require_expanded([f"{key}={value}" for key, value in chosen.items()], has_shape)
    job = _with_groups(Job(configs, trainer), chosen)
    words = [word for word in words if _key_of(word) not in chosen and not _key_of(word).startswith("hydra")]
    _require_expanded(words, has_shape)
    job = _with_config(job, given, has_shape) if given else job
    return _without_secrets(_with_overrides(job, words))


def _key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def _without_flags(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The name of the config, and the overrides."""
    flags, words, rest = {}, [], iter(arguments)
    for word in rest:
        flag, has_value, value = word.partition("=")
        if flag in _FLAGS_WITH_A_VALUE:
            flags[flag] = value if has_value else next(rest, "")
        elif word and word != "--resolve" and not _ALL_ARGUMENTS.fullmatch(word):
            words.append(word)
    name = (flags.get("--config-name") or flags.get("-cn") or "").removesuffix(".yaml")
    if name and name not in _CONFIG_FILES:
        raise HilError(f"--config-name={one_line(name, 80)} is none of verl's trainer configs", PRINT_THE_CONFIG)
    return name, words


def _trainer_of(keys: Sequence[str]) -> str:
    sections = {key.partition(".")[0] for key in keys}
    return "sft" if sections & {"engine", "optim", "model"} and "actor_rollout_ref" not in sections else "ppo"


def _groups_in(config: Settings, trainer: str) -> Iterator[str]:
    """A printed config shows its groups by the classes that they name, and a part of one by its keys."""
    for group in _GROUPS[trainer]:
        section = "actor_rollout_ref.actor" if trainer == "ppo" else group
        target = str(config.get(f"{section}._target_", config.get(f"{section}.strategy", ""))).lower()
        by_class = [engine for word, engine in _CLASS_WORDS.items() if word in target]
        by_key = [name for name in _ENGINE_SECTIONS if any(key.startswith(f"{section}.{name}.") for key in config)]
        if engine := config.get(group) or next(iter(by_class + by_key), None):
            yield f"{group}={engine}"


def _with_groups(job: Job, chosen: Mapping[str, str]) -> Job:
    for group, name in chosen.items():
        choices = sorted(file.stem for file in (job.configs / group).glob("*.yaml"))
        if name.strip("'\"") not in choices:
            raise HilError(f"this verl has no {group}={one_line(name, 80)}", f"Use one of: {', '.join(choices)}.")
    usual = ("model_engine=dp", "engine=fsdp", "optim=fsdp")
    groups = (f"{group}={name}".replace("'", "").replace('"', "") for group, name in sorted(chosen.items()))
    return replace(job, groups=tuple(each for each in groups if each not in usual))


def _require_expanded(words: Sequence[str], has_shape: bool) -> None:
    needed = [
        variable
        for word in words
        for key in [_key_of(word)]
        if _VARIABLE.search(key) or (can_matter(key) and not (has_shape and key in MODEL_PATHS))
        for variable in _VARIABLE.findall(word)
    ]
    if names := list(dict.fromkeys(needed)):
        verb = "was" if len(names) == 1 else "were"
        raise HilError(f"{one_line(', '.join(names), 200)} {verb} not expanded by a shell", PRINT_THE_CONFIG)


def _with_config(job: Job, given: Settings, has_shape: bool) -> Job:
    defaults, is_whole = job.defaults, any(key.endswith("._target_") for key in given)
    settings = {
        key: value
        for key, value in given.items()
        if key not in _GROUPS[job.trainer] and not key.startswith(("hydra.", "defaults")) and _differs(job, key, value)
    }
    _require_expanded([f"{key}={value}" for key, value in settings.items() if isinstance(value, str)], has_shape)
    for key in settings:
        if not (is_whole or key in defaults or _may_be_added(key, defaults)):  # in a whole one, Hydra has let it pass
            raise unknown_key(job, key)
    job = job.with_settings({key: value for key, value in settings.items() if not _VARIABLE.search(str(value))})
    return _following_again(job) if is_whole and "${" not in str(list(given.values())) else job


def _differs(job: Job, key: str, value: Any) -> bool:
    return key not in job.defaults or job.defaults[key] != value


def _may_be_added(key: str, defaults: Settings) -> bool:
    """Below a key that takes any options, or as a field that only verl's classes have."""
    parents = [key[: dot.start()] for dot in re.finditer(r"\.", key)]
    option = load_options().find(key)
    is_open = any(defaults.get(parent, True) in (None, {}) or ".override_" in parent for parent in parents)
    return is_open or bool(option and not option.field.endswith("*"))


def _following_again(job: Job) -> Job:
    """In a resolved config, a value that only follows another looks as if the user had set it."""
    leaders = tuple(f"{key}." for key, value in job.defaults.items() if "${" in str(value))
    followers = [key for key in job.settings if f"{key}.".startswith(leaders)]
    bare = job.without(followers)
    return job.without(key for key in followers if bare.get(key) == job.settings[key])


def _with_overrides(job: Job, words: Sequence[str]) -> Job:
    if not words:
        return job
    known, kept = set(job.defaults) | set(job.settings), []
    for word in words:
        unexpanded = bool(_VARIABLE.search(word))  # and so of no matter
        override = _parsed(f"{word.partition('=')[0]}=null" if unexpanded else word)
        key = override.key_or_group
        exists = key in known or any(each.startswith(f"{key}.") for each in known)
        if not (exists or word.startswith("+") or override.package or _follows_another(job, key)):
            raise unknown_key(job, key)
        known |= {key, *dict(flattened({key: override.value()}))}
        kept += [] if unexpanded else [word]
    earlier = [job.override(key, value) for key, value in job.settings.items()]
    try:
        config = dict(
            flattened(plain(composed(job.configs, CONFIG_NAMES[job.trainer], [*job.groups, *earlier, *kept])))
        )
    except (HydraException, OmegaConfBaseException) as error:
        raise HilError(f"Hydra refuses the overrides: {one_line(str(error))}", "Correct that override.") from None
    gone = [key for key in job.defaults if key not in config and not any(it.startswith(f"{key}.") for it in config)]
    settings = {key: value for key, value in config.items() if _differs(job, key, value)}
    return replace(job, settings=settings, deleted=tuple(gone))


def _follows_another(job: Job, key: str) -> bool:
    return any(key.startswith(f"{each}.") and "${" in str(value) for each, value in job.defaults.items())


def _parsed(word: str) -> Override:
    try:
        override = OverridesParser.create().parse_override(word)
    except (HydraException, RecursionError):
        shown = Redactor(os.environ).text(one_line(word, 120))
        raise HilError(f"{shown!r} is not an override", "Write key=value, and quote a value that has spaces.") from None
    if override.is_sweep_override():
        raise HilError(f"{override.key_or_group} is given several values", "Give one, or write a list as [a,b].")
    return override


def unknown_key(job: Job, key: str) -> HilError:
    shown = one_line(key, 120)
    if not job.groups and (engine := next((name for name in _ENGINE_SECTIONS if name in key.split(".")), None)):
        group = _GROUPS[job.trainer][0]
        if (job.configs / group / f"{engine}.yaml").is_file():
            meant = nearest_key(key, replace(job, groups=(f"{group}={engine}",)).defaults)
            return HilError(f"this config has no key {shown}", f"Did you mean {meant}, with {group}={engine}?")
    addable = " If you mean to add it, put + before it." if _may_be_added(key, job.defaults) else ""
    return HilError(f"this config has no key {shown}", f"Did you mean {nearest_key(key, job.defaults)}?{addable}")


def _without_secrets(job: Job) -> Job:
    """They go here, so that no later step can print or record one."""
    redactor = Redactor(os.environ)

    def cleaned(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [cleaned(key, each) for each in value]
        if isinstance(value, dict):
            return {name: cleaned(str(name), each) for name, each in value.items()}
        if not isinstance(value, str):
            return value
        labelled = f"{key}={value}"
        return value if redactor.text(labelled) == labelled and ".env_vars." not in key else REMOVED

    return replace(job, settings={key: cleaned(key, value) for key, value in job.settings.items()})

"""Composes a job's config from a paste, as Hydra would: verl's YAML files, the groups, and then the overrides.

The job still has its secrets. values.py takes them out, and no error here quotes a value. Of a user's own entry point,
such as DAPO's, only the source is read.
"""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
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
from ascend_hil.files import read_text
from ascend_hil.recipe.interpolation import SHELL_VARIABLE, is_unresolved, masked, resolved, unexpanded
from ascend_hil.recipe.job import (
    ENGINE_SECTIONS,
    GROUPS,
    VARIABLES,
    JobConfig,
    Settings,
    flattened,
    is_key,
    parents_of,
    plain,
)
from ascend_hil.recipe.keys import may_be_added, unknown_key
from ascend_hil.recipe.parsing import (
    MAX_DEPTH,
    MAX_KEY,
    MAX_OVERRIDES,
    MAX_VALUES,
    PRINT_THE_CONFIG,
    from_yaml,
    require_at_most,
    require_small,
)
from ascend_hil.recipe.paste import Paste
from ascend_hil.subjects.packages import interpreter_path
from ascend_hil.text import one_line

_FLAGS_WITH_A_VALUE = ("--config-name", "-cn", "--config-path", "-cp", "--config-dir", "-cd", "--cfg", "-c")
_ALL_ARGUMENTS = re.compile(r"\$[@*]|\$\{[@*][^}]*\}")
_HYDRAS_OWN = ("hydra.", "hydra/")
_HYDRAS_VARIABLES = "hydra.job.env_set"  # which it sets for the job
_MAIN_SECTIONS = {
    "ppo": ("actor_rollout_ref", "algorithm", "data", "trainer"),
    "sft": ("model", "engine", "optim", "data", "trainer"),
}

_CONFIG_FILES: dict[str, tuple[str, dict[str, str]]] = {
    "ppo_trainer": ("ppo", {}),
    "ppo_megatron_trainer": ("ppo", {"model_engine": "megatron"}),
    "sft_trainer_engine": ("sft", {}),
}
_DEFAULT_CHOICES = {"model_engine": "dp", "engine": "fsdp", "optim": "fsdp"}
_CLASS_WORDS = {"mcore": "megatron", **{name: name for name in ENGINE_SECTIONS}}
_VERLS_OWN_FOLDER = re.compile(r"(?:\./)?config/?|(?:.*/)?trainer/config/?")  # the first is beside main_ppo.py

_USES_V1_TRAINER = re.compile(r"TaskRunnerV1|get_trainer_cls|trainer\.ppo\.v1")


def job_from(configs: Path, paste: Paste, more: Sequence[str] = (), trainer: str | None = None) -> JobConfig:
    """`more` overrides come after the paste's."""
    entry = paste.entry
    if entry:
        paste = _with_entry_config(paste)
    flags, words = _without_flags([*paste.arguments, *more])
    given = _flat_config(paste.config or {})
    by_defaults = _groups_in_defaults(given.pop("defaults", []))
    by_flags = _groups_in_flags(flags)
    trainer = trainer or paste.trainer or by_flags[0] or by_defaults[0]
    trainer = trainer or _trainer_of([*given, *map(_key_of, words)])
    chosen = dict(_groups_in_config(given, trainer)) | by_defaults[1] | by_flags[1]
    choices = [word for word in words if _key_of(word) in GROUPS[trainer] or "@" in _key_of(word)]
    _require_expanded([*map(_key_of, words), *choices])
    job = _default_job(configs, trainer, chosen | {_key_of(word): word.partition("=")[2] for word in choices})
    given = {key: value for key, value in given.items() if key not in GROUPS[trainer]}
    job = job.with_settings({f"{VARIABLES}{name}": masked(value) for name, value in paste.variables.items()})
    job = resolved(_with_overrides(_with_config(job, given), [word for word in words if word not in choices]))
    if not (entry or _is_whole(job, given)):  # Hydra has already accepted the keys of a printed config
        for key in given:
            if key not in job.defaults and key not in job.sections and not may_be_added(job, key):
                raise unknown_key(job, key)
    return replace(job, entry=entry)


def root_of(module: str) -> Path:
    """The folder in which `python -m` would find it."""
    if not re.fullmatch(r"\w+(?:\.\w+)*", module):
        raise HilError(f"{one_line(module, 80)} is not the name of a module", "Give it as for `python -m`.")
    roots = map(Path, ("", *os.environ.get("PYTHONPATH", "").split(os.pathsep), *interpreter_path()))
    if root := next((each for each in roots if _file_of(module, each).is_file()), None):
        return root.resolve()
    raise HilError(
        f"the command starts {module}, which has a config of its own and is not installed here",
        f"Run this from the folder that holds it. {PRINT_THE_CONFIG}",
    )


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
    return job if any(map(is_unresolved, settings.values())) else _without_resolved_defaults(job)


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


def _without_resolved_defaults(job: JobConfig) -> JobConfig:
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


def _groups_in_flags(flags: Mapping[str, str]) -> tuple[str | None, dict[str, str]]:
    """The trainer and the groups that --config-name stands for."""
    for flag in ("--config-path", "-cp", "--config-dir", "-cd"):
        if flags.get(flag) and not _VERLS_OWN_FOLDER.fullmatch(flags[flag]):
            raise HilError(f"{flag} names config files that are not verl's own", PRINT_THE_CONFIG)
    name = (flags.get("--config-name") or flags.get("-cn") or "").removesuffix(".yaml")
    if name and name not in _CONFIG_FILES:
        raise HilError(f"--config-name={one_line(name, 80)} is none of verl's trainer configs", PRINT_THE_CONFIG)
    return _CONFIG_FILES.get(name, (None, {}))


def _groups_in_defaults(entries: Any) -> tuple[str | None, dict[str, str]]:
    """The same for the `defaults` list of a config file."""
    trainer = None
    chosen: dict[str, str] = {}
    listed = entries if isinstance(entries, list) else [entries]
    for place, entry in enumerate(listed, start=1):
        name = str(entry).removeprefix("/").removesuffix("@_here_").removesuffix(".yaml")
        choice = re.fullmatch(r"\{'(?:override )?/?(model_engine|engine|optim)': '(\w+)'\}", name)
        if name in _CONFIG_FILES:
            trainer, implied = _CONFIG_FILES[name]
            chosen |= implied
        elif choice:
            chosen[choice[1]] = choice[2]
        elif name != "_self_" or place < len(listed):  # after _self_, verl's defaults would replace the file's values
            raise HilError(f"entry {place} of `defaults` needs Hydra's own search for config files", PRINT_THE_CONFIG)
    return trainer, chosen


def _trainer_of(keys: Sequence[str]) -> str:
    sections = {key.partition(".")[0] for key in keys}
    return "sft" if sections & {"engine", "optim", "model"} and "actor_rollout_ref" not in sections else "ppo"


def _groups_in_config(config: Settings, trainer: str) -> Iterator[tuple[str, str]]:
    """A printed config shows its groups by the classes that they name, and a part of one by its keys."""
    for group in GROUPS[trainer]:
        section = "actor_rollout_ref.actor" if trainer == "ppo" else group
        target = str(config.get(f"{section}._target_", config.get(f"{section}.strategy", ""))).lower()
        by_class = [engine for word, engine in _CLASS_WORDS.items() if word in target]
        by_key = [name for name in ENGINE_SECTIONS if any(key.startswith(f"{section}.{name}.") for key in config)]
        if engine := config.get(group) or next(iter(by_class + by_key), None):
            yield group, str(engine)


def _default_job(configs: Path, trainer: str, chosen: Mapping[str, str]) -> JobConfig:
    """A group may name the place of its file, as in `optim@critic.optim`."""
    groups = []
    for group, quoted in sorted(chosen.items()):
        name, folder = quoted.strip("'\""), group.partition("@")[0]
        choices = sorted(file.stem for file in (configs / folder).glob("*.yaml"))
        if name not in choices:
            remedy = f"Use one of: {', '.join(choices)}." if choices else PRINT_THE_CONFIG
            raise HilError(f"this verl has no such {one_line(group, 80)}", remedy)
        if _DEFAULT_CHOICES.get(group) != name:
            groups.append(f"{group}={name}")
    job = JobConfig(configs, trainer, tuple(groups))
    try:
        job.defaults  # noqa: B018  (Hydra reads the files now)
    except HydraException:
        raise HilError(f"Hydra cannot put {' '.join(groups) or 'the defaults'} together", PRINT_THE_CONFIG) from None
    return job


def _with_entry_config(paste: Paste) -> Paste:
    """A pasted config already has what the entry's own file sets."""
    file = _file_of(paste.entry, root_of(paste.entry))
    source = read_text(file, "entry point")
    options = _hydra_options(source)
    config = (
        file.parent / options.get("config_path", "") / f"{options.get('config_name', '').removesuffix('.yaml')}.yaml"
    )
    if not config.is_file():
        raise HilError(f"{paste.entry} has no `main` whose Hydra config can be found", PRINT_THE_CONFIG)
    chooses = any(word.startswith(("--config", "-cn", "-cp", "-cd")) for word in paste.arguments)
    shadows = not paste.entry.startswith("verl.") and any(config.parent.glob("ppo_*trainer.yaml"))
    if not paste.config and (chooses or shadows):
        raise HilError(f"only Hydra can tell which config files {paste.entry} reads", PRINT_THE_CONFIG)
    # verl's own `main` chooses the trainer by this option. Any other has made the choice.
    trainer = () if _USES_V1_TRAINER.search(source) else ("trainer.use_v1=False",)
    own = paste.config or _without_classes(from_yaml(read_text(config, "config"), 1))
    return replace(paste, config=own, arguments=(*paste.arguments, *trainer), trainer="ppo")


def _file_of(module: str, root: Path) -> Path:
    return root.joinpath(*module.split(".")).with_suffix(".py")


def _hydra_options(source: str) -> dict[str, Any]:
    try:
        mains = [each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef) and each.name == "main"]
    except SyntaxError:
        return {}
    calls = (each for main in mains for each in main.decorator_list if isinstance(each, ast.Call))
    words = (word for call in calls for word in call.keywords if isinstance(word.value, ast.Constant))
    return {word.arg: word.value.value for word in words if isinstance(word.value.value, str)}  # type: ignore[attr-defined,misc]


def _without_classes(config: Any) -> Any:
    """With one of verl's, it would be taken for a whole printed config."""
    if not isinstance(config, dict):
        return config
    kept = {key: value for key, value in config.items() if key != "_target_" or not str(value).startswith("verl.")}
    return {key: _without_classes(value) for key, value in kept.items()}

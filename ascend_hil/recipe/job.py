"""A user's job: verl's defaults, and the options that differ from them. It needs verl's YAML files, and not torch."""

import functools
import json
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import hydra
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ascend_hil.errors import HilError
from ascend_hil.text import one_line

CONFIG_NAMES = {"ppo": "ppo_trainer", "sft": "sft_trainer_engine"}
GROUPS = {"ppo": ("model_engine",), "sft": ("engine", "optim")}  # Hydra's config groups, by trainer
ENGINE_SECTIONS = ("megatron", "veomni", "torchtitan", "automodel")
RUNTIME_ENV = "ray_kwargs.ray_init.runtime_env"
VARIABLES = f"{RUNTIME_ENV}.env_vars."  # a job's environment variables are its settings below this key
WITHHELD = "not_stored"  # in the place of a value, or of a part of a key, that may be a secret
Settings = Mapping[str, Any]  # by whole key

_UNSET = object()
_FOLLOWS = re.compile(r"\$\{(?:oc\.select:([\w.]+), ?[\w.-]*|([\w.]+))\}")
_LONGEST_CHAIN = 8  # of keys that refer to each other; a user's keys may form a cycle


@dataclass(frozen=True)
class JobConfig:
    configs: Path  # verl/trainer/config
    trainer: str  # a key of CONFIG_NAMES
    groups: tuple[str, ...] = ()  # the overrides that choose among Hydra's files, such as model_engine=megatron
    settings: Settings = field(default_factory=dict)
    lacking: tuple[str, ...] = ()  # keys of verl's own that `~` removed, or a printed config lacks. `config` has them
    entry: str = ""  # the module that starts it, where that is not verl's own

    @functools.cached_property
    def defaults(self) -> Settings:
        """With their interpolations as written."""
        return _flat_defaults(self.configs, self.trainer, self.groups)

    @functools.cached_property
    def sections(self) -> frozenset[str]:
        """The keys of verl's own that have keys below them."""
        return _sections(self.configs, self.trainer, self.groups)

    @functools.cached_property
    def config(self) -> DictConfig:
        config: DictConfig = pickle.loads(_pickled_defaults(self.configs, self.trainer, self.groups))
        OmegaConf.set_struct(config, False)
        for key, value in self.settings.items():
            try:
                OmegaConf.update(config, key, value, merge=False)
            except (OmegaConfBaseException, TypeError, ValueError):
                raise HilError(f"Hydra cannot set {one_line(key, 120)}", "Correct that key or its value.") from None
        return config

    @property
    def bare(self) -> "JobConfig":
        """With verl's defaults alone."""
        return _bare(self.configs, self.trainer, self.groups, self.entry)

    @property
    def variables(self) -> dict[str, str]:
        own = {key: value for key, value in self.settings.items() if key.startswith(VARIABLES)}
        return {key.removeprefix(VARIABLES): str(value) for key, value in own.items()}

    def get(self, key: str, default: Any = None) -> Any:
        """As plain data. `default` stands for a key that is absent or null."""
        value = self._quick_lookup(key)
        if value is _UNSET:  # building the config takes a hundred times as long
            value = selected(self.config, key)
        return default if value is None else value

    def _quick_lookup(self, key: str, depth: int = 0) -> Any:
        """A plain value, a key that is absent, or one that only follows another."""
        parents = parents_of(key)
        if key in self._parents or key in self.sections or not self.settings.keys().isdisjoint(parents):
            return _UNSET
        if key not in self.settings and key not in self.defaults:
            return None if all(self.defaults.get(parent) in (None, {}) for parent in parents) else _UNSET
        value = self.settings.get(key, self.defaults.get(key))
        follows = _FOLLOWS.fullmatch(value) if isinstance(value, str) else None
        if follows and (leader := follows[1] or follows[2]) in self.defaults and depth < _LONGEST_CHAIN:
            return self._quick_lookup(leader, depth + 1)
        return value if _is_plain(value) else _UNSET

    @functools.cached_property
    def _parents(self) -> set[str]:
        return {parent for key in self.settings for parent in parents_of(key)}

    def with_settings(self, settings: Settings) -> "JobConfig":
        return replace(self, settings={**self.settings, **settings})

    def without(self, keys: Iterable[str]) -> "JobConfig":
        """These go back to verl's defaults."""
        unwanted = set(keys)
        return replace(self, settings={key: value for key, value in self.settings.items() if key not in unwanted})

    def override(self, key: str, value: Any) -> str:
        """As Hydra takes it at the end of this job's command."""
        return f"{'' if key in self.defaults else '++'}{key}={spelt(value)}"


def selected(config: DictConfig, key: str) -> Any:
    try:
        value = OmegaConf.select(config, key)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except OmegaConfBaseException:
        raise HilError(f"{one_line(key, 120)} has no value", "Write it out.") from None


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return "${" not in value and value != MISSING
    return value is None or isinstance(value, int | float)


def composed(configs: Path, name: str, overrides: Sequence[str]) -> DictConfig:
    with hydra.initialize_config_dir(str(configs), version_base=None):
        return hydra.compose(name, list(overrides))


def flattened(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A table counts as one value unless all its keys are names."""
    for key, value in config.items():
        if isinstance(value, Mapping) and value and all(is_key(name) for name in value):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def is_key(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[\w-]+(?:\.[\w-]+)*", name) is not None


@functools.lru_cache(maxsize=1 << 13)
def parents_of(key: str) -> tuple[str, ...]:
    """From the outermost."""
    return tuple(key[: dot.start()] for dot in re.finditer(r"\.", key))


def plain(config: DictConfig) -> dict[Any, Any]:
    data = OmegaConf.to_container(config)
    assert isinstance(data, dict)
    return data


def spelt(value: Any) -> str:
    """In the grammar of Hydra's overrides."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelt, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{spelt(each)}' for key, each in value.items())}}}"
    if isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z_/][\w./-]*", value):
        return value
    return str(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)


@functools.cache
def _defaults(configs: Path, trainer: str, groups: tuple[str, ...]) -> DictConfig:
    return composed(configs, CONFIG_NAMES[trainer], groups)


@functools.cache
def _flat_defaults(configs: Path, trainer: str, groups: tuple[str, ...]) -> Settings:
    return dict(flattened(plain(_defaults(configs, trainer, groups))))


@functools.cache
def _pickled_defaults(configs: Path, trainer: str, groups: tuple[str, ...]) -> bytes:
    """Loading this is several times as fast as a deep copy."""
    return pickle.dumps(_defaults(configs, trainer, groups))


@functools.cache
def _bare(configs: Path, trainer: str, groups: tuple[str, ...], entry: str) -> JobConfig:
    return JobConfig(configs, trainer, groups, entry=entry)


@functools.cache
def _sections(configs: Path, trainer: str, groups: tuple[str, ...]) -> frozenset[str]:
    return frozenset(parent for key in _flat_defaults(configs, trainer, groups) for parent in parents_of(key))

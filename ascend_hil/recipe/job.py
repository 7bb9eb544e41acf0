"""A user's job: verl's defaults, and the options that differ from them. It needs verl's YAML files, and not torch."""

import copy
import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ascend_hil.errors import HilError
from ascend_hil.text import one_line

CONFIG_NAMES = {"ppo": "ppo_trainer", "sft": "sft_trainer_engine"}
Settings = Mapping[str, Any]  # by whole key


@dataclass(frozen=True)
class Job:
    configs: Path  # verl/trainer/config
    trainer: str  # a key of CONFIG_NAMES
    groups: tuple[str, ...] = ()  # the overrides that choose among Hydra's files, such as model_engine=megatron
    settings: Settings = field(default_factory=dict)
    deleted: tuple[str, ...] = ()  # keys of verl's own that `~` has removed

    @property
    def defaults(self) -> Settings:
        """With their interpolations as written."""
        return _flat_defaults(self.configs, self.trainer, self.groups)

    @functools.cached_property
    def config(self) -> DictConfig:
        config = copy.deepcopy(_defaults(self.configs, self.trainer, self.groups))
        OmegaConf.set_struct(config, False)
        for key in self.deleted:
            parent, _, name = key.rpartition(".")
            OmegaConf.select(config, parent).pop(name, None)
        for key, value in self.settings.items():
            OmegaConf.update(config, key, value, merge=False)
        return config

    def get(self, key: str, default: Any = None) -> Any:
        """As plain data. `default` stands for a key that is absent or null."""
        try:
            value = OmegaConf.select(self.config, key)
            value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        except OmegaConfBaseException as error:
            raise HilError(f"{key} has no value: {one_line(str(error).splitlines()[0])}", "Write it out.") from None
        return default if value is None else value

    def with_settings(self, settings: Settings) -> "Job":
        return replace(self, settings={**self.settings, **settings})

    def without(self, keys: Iterable[str]) -> "Job":
        """These go back to verl's defaults."""
        unwanted = set(keys)
        return replace(self, settings={key: value for key, value in self.settings.items() if key not in unwanted})

    def override(self, key: str, value: Any) -> str:
        """As Hydra takes it at the end of this job's command."""
        return f"{'' if key in self.defaults else '++'}{key}={spelt(value)}"


def composed(configs: Path, name: str, overrides: Sequence[str]) -> DictConfig:
    with hydra.initialize_config_dir(str(configs), version_base=None):
        return hydra.compose(name, list(overrides))


def flattened(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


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

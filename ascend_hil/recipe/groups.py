"""Which of verl's config files a job starts from: its trainer, and its choices among Hydra's groups."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.errors import HydraException

from ascend_hil.errors import HilError
from ascend_hil.recipe.documents import PRINT_THE_CONFIG
from ascend_hil.recipe.job import JobConfig, Settings
from ascend_hil.text import one_line

GROUPS = {"ppo": ("model_engine",), "sft": ("engine", "optim")}
ENGINE_SECTIONS = ("megatron", "veomni", "torchtitan", "automodel")

_CONFIG_FILES: dict[str, tuple[str, dict[str, str]]] = {
    "ppo_trainer": ("ppo", {}),
    "ppo_megatron_trainer": ("ppo", {"model_engine": "megatron"}),
    "sft_trainer_engine": ("sft", {}),
}
_USUAL = {"model_engine": "dp", "engine": "fsdp", "optim": "fsdp"}
_CLASS_WORDS = {"mcore": "megatron", **{name: name for name in ENGINE_SECTIONS}}
_VERLS_OWN_FOLDER = re.compile(r"(?:\./)?config/?|(?:.*/)?trainer/config/?")  # the first is beside main_ppo.py


def named_by_flags(flags: Mapping[str, str]) -> tuple[str | None, dict[str, str]]:
    """The trainer and the groups that --config-name stands for."""
    for flag in ("--config-path", "-cp", "--config-dir", "-cd"):
        if flags.get(flag) and not _VERLS_OWN_FOLDER.fullmatch(flags[flag]):
            raise HilError(f"{flag} names config files that are not verl's own", PRINT_THE_CONFIG)
    name = (flags.get("--config-name") or flags.get("-cn") or "").removesuffix(".yaml")
    if name and name not in _CONFIG_FILES:
        raise HilError(f"--config-name={one_line(name, 80)} is none of verl's trainer configs", PRINT_THE_CONFIG)
    return _CONFIG_FILES.get(name, (None, {}))


def named_by_defaults(entries: Any) -> tuple[str | None, dict[str, str]]:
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


def trainer_of(keys: Sequence[str]) -> str:
    sections = {key.partition(".")[0] for key in keys}
    return "sft" if sections & {"engine", "optim", "model"} and "actor_rollout_ref" not in sections else "ppo"


def shown_by(config: Settings, trainer: str) -> Iterator[tuple[str, str]]:
    """A printed config shows its groups by the classes that they name, and a part of one by its keys."""
    for group in GROUPS[trainer]:
        section = "actor_rollout_ref.actor" if trainer == "ppo" else group
        target = str(config.get(f"{section}._target_", config.get(f"{section}.strategy", ""))).lower()
        by_class = [engine for word, engine in _CLASS_WORDS.items() if word in target]
        by_key = [name for name in ENGINE_SECTIONS if any(key.startswith(f"{section}.{name}.") for key in config)]
        if engine := config.get(group) or next(iter(by_class + by_key), None):
            yield group, str(engine)


def job_with(configs: Path, trainer: str, chosen: Mapping[str, str]) -> JobConfig:
    """A group may name the place of its file, as in `optim@critic.optim`."""
    groups = []
    for group, quoted in sorted(chosen.items()):
        name, folder = quoted.strip("'\""), group.partition("@")[0]
        choices = sorted(file.stem for file in (configs / folder).glob("*.yaml"))
        if name not in choices:
            remedy = f"Use one of: {', '.join(choices)}." if choices else PRINT_THE_CONFIG
            raise HilError(f"this verl has no such {one_line(group, 80)}", remedy)
        if _USUAL.get(group) != name:
            groups.append(f"{group}={name}")
    job = JobConfig(configs, trainer, tuple(groups))
    try:
        job.defaults  # noqa: B018  (Hydra reads the files now)
    except HydraException:
        raise HilError(f"Hydra cannot put {' '.join(groups) or 'the defaults'} together", PRINT_THE_CONFIG) from None
    return job

"""The fields of the installed verl's configs, and which of them the cases of the checks set."""

import dataclasses
import functools
import importlib
from collections.abc import Iterable, Iterator
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from ascend_hil.paths import root

ENGINES = ("dp", "megatron")
_ACCOUNTED_FOR = (
    "actor_rollout_ref.model.",
    "actor_rollout_ref.actor.",
    "actor_rollout_ref.ref.",
    "critic.",
    "algorithm.",
    "actor_rollout_ref.rollout.",
    "data.",
    "reward.",
    "trainer.",
)
# Rank programs add these, as they name folders or depend on the check's part.
_SET_BY_RANKS = (
    "actor_rollout_ref.model.path",
    "data.train_files",
    "data.val_files",
    "reward.custom_reward_function.path",
    "actor_rollout_ref.model.tokenizer_path",
    "actor_rollout_ref.actor.checkpoint.load_contents",
    "actor_rollout_ref.actor.megatron.dist_checkpointing_path",
)
_UNSET = object()


@functools.cache
def defaults(engine: str) -> dict[str, Any]:
    """By whole key: what the YAML files list, and what only the classes have, which a user sets with `+`."""
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", [f"model_engine={engine}", "actor_rollout_ref.rollout.name=vllm"])
    return dict(_leaves(OmegaConf.to_container(config, resolve=True), "")) | {"model_engine": ENGINES[0]}


def fields() -> set[str]:
    return {key for engine in ENGINES for key in defaults(engine) if key.startswith(_ACCOUNTED_FOR)}


@functools.cache
def varied_keys() -> set[str]:
    """Those to which some case gives another value than verl does."""
    lines = {
        ("megatron" if "model_engine=megatron" in overrides else ENGINES[0], line)
        for overrides in (case.overrides for case in _all_cases())
        for line in overrides
    }
    changed = {
        key for engine, line in lines for key, value in settings([line]).items() if value != _default(engine, key)
    }
    return changed | set(_SET_BY_RANKS)


def settings(overrides: Iterable[str]) -> dict[str, Any]:
    return {each.key_or_group: each.value() for each in OverridesParser.create().parse_overrides(list(overrides))}


def _all_cases() -> Iterator[Any]:
    """Whatever has `overrides`, among the checks' parameters or at the top of their files."""
    for file in sorted((root() / "suites").glob("*/test_*.py")):
        for item in vars(importlib.import_module(f"suites.{file.parent.name}.{file.stem}")).values():
            marks = vars(item).get("pytestmark", []) if callable(item) and hasattr(item, "__name__") else []
            yield from _cases_in([item, *(mark.args[1] for mark in marks if mark.name == "parametrize")])


def _default(engine: str, key: str) -> Any:
    """The SFT trainer has the actor's Megatron options under `engine`."""
    if key.startswith("engine."):
        engine, key = "megatron", key.replace("engine.", "actor_rollout_ref.actor.megatron.", 1)
    return defaults(engine).get(key, _UNSET)


def _leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if not (isinstance(node, dict) and node):
        yield key, node
        return
    if "_target_" in node and f"{key}.".startswith(_ACCOUNTED_FOR):
        node = {each.name: each.default for each in dataclasses.fields(hydra.utils.get_class(node["_target_"]))} | node
    for name, value in node.items():
        if name != "_target_":
            yield from _leaves(value, f"{key}.{name}".removeprefix("."))


def _cases_in(value: Any) -> Iterator[Any]:
    if isinstance(getattr(type(value), "overrides", None), property):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _cases_in(each)

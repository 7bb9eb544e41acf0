"""The fields of the installed verl's configs, with their defaults."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import hydra
from omegaconf import OmegaConf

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


@functools.cache
def defaults(engine: str) -> dict[str, Any]:
    """By whole key: what the YAML files list, and what only the classes have, which a user sets with `+`."""
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", [f"model_engine={engine}", "actor_rollout_ref.rollout.name=vllm"])
    return dict(_leaves(OmegaConf.to_container(config, resolve=True), "")) | {"model_engine": ENGINES[0]}


def fields() -> set[str]:
    return {key for engine in ENGINES for key in defaults(engine) if key.startswith(_ACCOUNTED_FOR)}


def _leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if not (isinstance(node, dict) and node):
        yield key, node
        return
    if "_target_" in node and f"{key}.".startswith(_ACCOUNTED_FOR):
        node = {each.name: each.default for each in dataclasses.fields(hydra.utils.get_class(node["_target_"]))} | node
    for name, value in node.items():
        if name != "_target_":
            yield from _leaves(value, f"{key}.{name}".removeprefix("."))

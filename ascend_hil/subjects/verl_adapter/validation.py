"""verl's own checks of a config, which need neither a device nor a model. Only child processes import this."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import hydra
from omegaconf import OmegaConf
from verl.utils.config import omega_conf_to_dataclass, validate_config


def objections(data: dict[str, Any], has_reference: bool, added: Sequence[str]) -> tuple[list[str], str | None]:
    """Those of the `added` keys that verl's classes lack, and else what verl says against the config."""
    if unknown := [found for key in added if (found := _unknown_part(data, key))]:
        return unknown, None
    return [], refusal(data, has_reference)


def refusal(data: dict[str, Any], has_reference: bool) -> str | None:
    """What verl says against the config of either trainer, if anything."""
    config = OmegaConf.create(data)
    try:
        if "actor_rollout_ref" in config:
            validate_config(config, use_reference_policy=has_reference, use_critic=False)  # it would load the critic
            omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
        else:
            for section in ("engine", "optim", "checkpoint"):
                omega_conf_to_dataclass(config[section])
    except Exception as error:  # verl asserts, or raises whatever a wrong value leads to. Hydra wraps that
        cause = error.__cause__ or error
        return str(cause) or f"{type(cause).__name__} in {str(error).splitlines()[0] if str(error) else 'its checks'}"
    return None


def _unknown_part(data: Any, key: str) -> str | None:
    """The key as far as its first part that is no field of the class above it."""
    parts = key.split(".")
    for depth, part in enumerate(parts, start=1):
        if not isinstance(data, dict):
            return None
        if "_target_" in data:
            fields = dataclasses.fields(hydra.utils.get_class(data["_target_"]))
            if all(field.name != part for field in fields):
                return ".".join(parts[:depth])
        data = data.get(part)
    return None

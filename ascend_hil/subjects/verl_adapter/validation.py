"""verl's own checks of a config, which need neither a device nor a model. Only child processes import this."""

from typing import Any

from omegaconf import OmegaConf
from verl.utils.config import omega_conf_to_dataclass, validate_config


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

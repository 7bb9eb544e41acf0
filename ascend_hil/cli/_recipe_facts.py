"""Which conditions hold for a recipe, without the guesses that `recipe` makes where an input shows too little."""

from dataclasses import fields, replace
from typing import Any, NoReturn, cast

from omegaconf import MISSING

from ascend_hil.defects.triggers import Trigger
from ascend_hil.errors import HilError
from ascend_hil.gate.recipes import Holds
from ascend_hil.models.families import family_of
from ascend_hil.models.info import ModelInfo
from ascend_hil.recipe.defect_matches import fact
from ascend_hil.recipe.job import WITHHELD, JobConfig, parents_of
from ascend_hil.recipe.keys import may_be_added
from ascend_hil.recipe.roles import Role


class _UnknownFactError(Exception):
    pass


def conditions_of(role: Role, shape: ModelInfo) -> Holds:
    strict = replace(role, job=_StrictJob(**{each.name: getattr(role.job, each.name) for each in fields(JobConfig)}))
    # For other families, only transformers knows what a config.json leaves out.
    is_known = shape.family and family_of(shape.config["model_type"]).spelling
    model = shape if is_known else cast(ModelInfo, _UnknownModel())

    def facts(name: str) -> Any:
        if "." in name and not name.startswith("shape.") and not _is_an_option(role, name):
            raise _UnknownFactError(name)
        value = fact(strict, model, name)
        if not isinstance(value, int | float | str | list | tuple | dict | None):  # a fact may come with a doubt
            raise _UnknownFactError(name)
        return value

    def holds(condition: str) -> bool | None:
        try:
            return Trigger((condition,)).holds(facts)
        except (_UnknownFactError, HilError):
            return None
        except (KeyError, AttributeError, ValueError):  # a fact or a form of condition from a later release
            return None

    return holds


def _is_an_option(role: Role, name: str) -> bool:
    """An option of another role or trainer is simply not set. One that this verl has nowhere may have been renamed."""
    job, key = role.job, role.key(name)
    if key in job.defaults or key in job.settings or may_be_added(job, key):
        return True
    others = (
        Role(JobConfig(job.configs, trainer), it)
        for trainer, it in (("ppo", "actor"), ("ppo", "critic"), ("sft", "sft"))
    )
    return any(other.key(name) in other.job.defaults for other in others)


class _StrictJob(JobConfig):
    def get(self, key: str, default: Any = None) -> Any:
        hidden = any(it in self.lacking or self.settings.get(it) == WITHHELD for it in (*parents_of(key), key))
        from_torchrun = self.trainer == "sft" and key == "trainer.n_gpus_per_node" and key not in self.settings
        if hidden or from_torchrun or self.settings.get(key, self.defaults.get(key)) == MISSING:
            raise _UnknownFactError(key)
        value = super().get(key, default)
        if value == WITHHELD:  # it follows a key that is withheld
            raise _UnknownFactError(key)
        return value


class _UnknownModel:
    def __getattr__(self, name: str) -> NoReturn:
        raise _UnknownFactError(f"shape.{name}")

"""Reads a policy's recipes for the gate. That needs Hydra and verl's files, and not torch.

Where a recipe shows too little, `ascend-hil recipe` guesses. The gate does not: such a condition stays unknown.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NoReturn, cast

from omegaconf import MISSING

from ascend_hil.defects import load_defects
from ascend_hil.defects.triggers import Trigger
from ascend_hil.errors import HilError
from ascend_hil.files import read_text
from ascend_hil.gate.policy import Recipe
from ascend_hil.gate.recipes import Holds, ShippedJob, ShippedRecipes
from ascend_hil.models.families import family_of
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.published import published
from ascend_hil.paths import root
from ascend_hil.recipe.composing import job_from
from ascend_hil.recipe.defect_matches import fact
from ascend_hil.recipe.job import WITHHELD, JobConfig, parents_of
from ascend_hil.recipe.keys import may_be_added
from ascend_hil.recipe.layout import require_possible
from ascend_hil.recipe.paste import read_paste
from ascend_hil.recipe.preconditions import require_trainable
from ascend_hil.recipe.roles import BACKENDS, Role, policy_of, roles_of
from ascend_hil.recipe.users_model import ModelReader
from ascend_hil.recipe.values import without_secrets
from ascend_hil.record.model import Run
from ascend_hil.report.facts import describe_subject
from ascend_hil.subjects.provenance import describe
from ascend_hil.text import one_line

_NAME_THAT_VERL = "Install that verl, or name its checkout or unpacked wheel with --verl=PATH."
_KEYS = "In a policy, give the recipe the key `like`, or `model` with a config.json."


def read_recipes(recipes: Sequence[Recipe], runs: Sequence[Run], search_path: Sequence[str]) -> ShippedRecipes:
    verl = describe("verl", search_path)
    if verl is None or not any(map(ShippedRecipes((), verl).describes, runs)):
        tested = (describe_subject(each) for run in runs for each in run.subjects if each.name == "verl")
        wanted = one_line(next(tested, "which they do not name"), 100)
        here = f"the one here is another copy ({one_line(describe_subject(verl), 100)})" if verl else "none is here"
        raise HilError(
            f"the policy's recipes need the verl that the runs tested ({wanted}), and {here}", _NAME_THAT_VERL
        )
    jobs = tuple(_read(recipe, Path(verl.location) / "trainer" / "config") for recipe in recipes)
    return ShippedRecipes(jobs, verl, tuple(defect.summary() for defect in load_defects(root() / "suites")))


def _read(recipe: Recipe, configs: Path) -> ShippedJob:
    # The job's environment is not the gate's, so no value may come from it.
    text = read_text(Path(recipe.file), "recipe").replace("oc.env:", "oc.env_of_the_job:")
    try:
        return _shipped_job(recipe, job_from(configs, read_paste(text), trainer=recipe.trainer))
    except HilError as error:
        remedy = f"{error.remedy} {_KEYS}" if "--like" in str(error) else error.remedy
        raise HilError(f"cannot use the recipe {recipe.file}: {error.cause}", remedy) from None


def _shipped_job(recipe: Recipe, given: JobConfig) -> ShippedJob:
    job = without_secrets(given, {})
    roles = roles_of(job)
    if job.entry or any(role.backend not in BACKENDS for role in roles):
        return ShippedJob(recipe.name, ())
    policy, critic = ModelReader().of_job(_with_model(given, recipe), published(recipe.like) if recipe.like else None)
    shapes = [critic if role.name == "critic" else policy for role in roles]
    # A job that cannot start is not the one that ships: a part of it is missing.
    for role, shape in zip(roles, shapes, strict=True):
        require_possible(role, shape)
    require_trainable(job, policy)
    return ShippedJob(recipe.name, tuple(map(_conditions_of, roles, shapes)))


def _with_model(job: JobConfig, recipe: Recipe) -> JobConfig:
    """A critic that has the policy's path has its config too."""
    if recipe.model is None:
        return job
    folder = Path(recipe.model.removesuffix("config.json"))
    if not (folder / "config.json").is_file():
        raise HilError(f"its model {recipe.model} is no config.json, and no folder that has one", "Check the path.")
    own = policy_of(job).key("model.path")
    keys = [own, *(["critic.model.path"] if job.settings.get("critic.model.path") == job.settings.get(own) else [])]
    return job.with_settings(dict.fromkeys(keys, str(folder)))


class _UnknownFactError(Exception):
    pass


def _conditions_of(role: Role, shape: ModelInfo) -> Holds:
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

"""Reads a policy's recipes for the gate, as `recipe` reads one. That needs Hydra and verl's files, and not torch."""

from collections.abc import Sequence
from pathlib import Path

from ascend_hil.cli._recipe_facts import conditions_of
from ascend_hil.errors import HilError
from ascend_hil.files import read_text
from ascend_hil.gate.policy import Recipe
from ascend_hil.gate.recipes import Shipped, ShippedJob
from ascend_hil.models.published import published
from ascend_hil.recipe.composing import job_from
from ascend_hil.recipe.job import JobConfig
from ascend_hil.recipe.layout import require_possible
from ascend_hil.recipe.paste import read_paste
from ascend_hil.recipe.preconditions import require_trainable
from ascend_hil.recipe.roles import BACKENDS, policy_of, roles_of
from ascend_hil.recipe.users_model import ModelReader
from ascend_hil.recipe.values import without_secrets
from ascend_hil.record.model import Run
from ascend_hil.report.facts import describe_subject
from ascend_hil.subjects.provenance import describe
from ascend_hil.text import one_line

_NAME_THAT_VERL = "Install that verl, or name its checkout or unpacked wheel with --verl=PATH."
_KEYS = "In a policy, give the recipe the key `like`, or `model` with a config.json."


def read_recipes(recipes: Sequence[Recipe], runs: Sequence[Run], search_path: Sequence[str]) -> Shipped:
    verl = describe("verl", search_path)
    if verl is None or not any(map(Shipped((), verl).describes, runs)):
        tested = (describe_subject(each) for run in runs for each in run.subjects if each.name == "verl")
        wanted = one_line(next(tested, "which they do not name"), 100)
        here = f"the one here is another copy ({one_line(describe_subject(verl), 100)})" if verl else "none is here"
        raise HilError(
            f"the policy's recipes need the verl that the runs tested ({wanted}), and {here}", _NAME_THAT_VERL
        )
    return Shipped(tuple(_read(recipe, Path(verl.location) / "trainer" / "config") for recipe in recipes), verl)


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
    return ShippedJob(recipe.name, tuple(map(conditions_of, roles, shapes)))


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

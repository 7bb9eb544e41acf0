"""Asks verl whether it accepts a job's config at its full size, and transformers for a model's defaults.

Both import torch, so a child process does it.
"""

import contextlib
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.lab.helpers import START_UP_SECONDS
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import Settings
from ascend_hil.models.info import Config
from ascend_hil.ranks import RankModule
from ascend_hil.ranks.program import imports_of
from ascend_hil.recipe.job import JobConfig, plain
from ascend_hil.recipe.keys import unknown_key
from ascend_hil.recipe.roles import MODEL, ROLLOUT, needs_reference, roles_of
from ascend_hil.recipe.values import withheld_keys
from ascend_hil.text import one_line

_objections = RankModule("ascend_hil.subjects.verl_adapter.validation", device=False).objections
_completed = RankModule("ascend_hil.models.toy_maker", device=False, without=("verl",)).completed


def require_accepted(job: JobConfig, settings: Settings) -> None:
    with contextlib.closing(Lab(settings, ())) as lab:
        unknown, refusal = lab.helpers.ask(
            imports_of(_objections), _objections, *question(job), seconds=START_UP_SECONDS
        )
    if unknown:
        raise unknown_key(job, unknown[0], was_added=True)
    if refusal:
        raise HilError(f"verl refuses this config: {one_line(refusal)}", "The job would stop there too; correct that.")


def completed_by_transformers(settings: Settings, config: Config) -> Config:
    with contextlib.closing(Lab(settings, ())) as lab:
        found: Config = lab.helpers.ask(imports_of(_completed), _completed, config, seconds=START_UP_SECONDS)
    return found


def question(job: JobConfig) -> tuple[dict[str, Any], bool, list[str]]:
    """A withheld value goes back to verl's default. So only verl's own `_target_` stay, which it imports."""
    withheld = withheld_keys(job)
    nulls = {key: None for key in withheld if key not in job.defaults and not key.endswith("_target_")}
    harmless = job.without(withheld).with_settings(nulls)
    sections: tuple[str, ...] = ("model.", "engine.", "optim.", "checkpoint.")  # that verl turns into its classes
    if job.trainer == "ppo":
        harmless = harmless.with_settings({f"{ROLLOUT}.name": "hf"})  # a rollout's name would import that engine
        sections = (f"{MODEL}.", f"{ROLLOUT}.", *(role.key("own.") for role in roles_of(job)))
    added = [key for key in harmless.settings if key not in job.defaults and key.startswith(sections)]
    return plain(harmless.config), needs_reference(job), added

"""Asks verl whether it accepts a job's config at its full size. That imports torch, so a child process does it."""

import contextlib
import re
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.lab.helpers import START_UP_SECONDS
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import Settings
from ascend_hil.ranks import RankModule
from ascend_hil.ranks.program import imports_of
from ascend_hil.recipe.composing import unknown_key
from ascend_hil.recipe.job import Job, plain
from ascend_hil.recipe.roles import ROLLOUT, needs_reference
from ascend_hil.text import one_line

_refusal = RankModule("ascend_hil.subjects.verl_adapter.validation", device=False).refusal


def require_accepted(job: Job, settings: Settings) -> None:
    with contextlib.closing(Lab(settings, ())) as lab:
        found = lab.helpers.ask(imports_of(_refusal), _refusal, *question(job), seconds=START_UP_SECONDS)
    if found:
        raise explained(job, found)


def question(job: Job) -> tuple[dict[str, Any], bool]:
    """verl imports whatever a `_target_` names, so only its own stay. A rollout's name would import that engine."""
    harmless = job.without(key for key in job.settings if key.endswith("_target_"))
    harmless = harmless.with_settings({f"{ROLLOUT}.name": "hf"}) if job.trainer == "ppo" else harmless
    return plain(harmless.config), needs_reference(job)


def explained(job: Job, refusal: str) -> HilError:
    for key in job.settings:
        if key not in job.defaults and (
            name := next((it for it in key.split(".") if f"argument '{it}'" in refusal), "")
        ):
            return unknown_key(job, re.sub(rf"(\b{name})\..*", r"\1", key))
    return HilError(f"verl refuses this config: {one_line(refusal)}", "The job would stop there too; correct that.")

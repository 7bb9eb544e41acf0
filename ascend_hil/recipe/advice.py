"""Finds what to change in a job that is wrong. Nothing is called a remedy before a run has been right with it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.globs import matches_any
from ascend_hil.recipe.encounters import Catalogue, remedy_for
from ascend_hil.recipe.job import JobConfig, Settings
from ascend_hil.recipe.layout import require_possible
from ascend_hil.recipe.planning import JobPlan
from ascend_hil.recipe.roles import policy_of
from ascend_hil.recipe.search import fewest
from ascend_hil.recipe.unsupported import for_training

# A user would give up the later ones last.
_ORDER = ("*model.*", "*", "*_size_per_gpu", "*_size", "*.strategy")


@dataclass(frozen=True)
class Advice:
    remedies: Settings  # for known defects
    removed: tuple[str, ...] = ()  # options that make it wrong for a reason that is not known

    @property
    def keys(self) -> list[str]:
        return [*self.remedies, *self.removed]

    def applied_to(self, job: JobConfig) -> JobConfig:
        return without(job.with_settings(self.remedies), list(self.removed))


def advice_for(plan: JobPlan, is_right: Callable[[JobConfig], bool], trained_right: bool) -> Advice | None:
    """`is_right` runs a job. Only the training is quick enough for a search among the options."""
    job, catalogue = plan.job, plan.catalogue
    choices = remedy_choices(job, catalogue)
    for remedies in choices:
        if remedies and is_right(job.with_settings(remedies)):
            return Advice(remedies)
    remedies = {} if trained_right else choices[0]
    base = job.with_settings(remedies)
    if trained_right or catalogue.certain_in(base):  # a defect that no option avoids is explanation enough
        return None
    suspects = [key for key in _suspects(plan) if key not in remedies and _is_sound(without(base, [key]), catalogue)]
    removed = fewest(suspects, lambda keys: _is_sound(it := without(base, keys), catalogue) and is_right(it))
    return Advice(remedies, tuple(removed)) if removed else None


def without(job: JobConfig, keys: list[str]) -> JobConfig:
    """A micro-batch must have a size, so its plainest one stands for none."""
    sizes = [key for key in keys if key.endswith("micro_batch_size_per_gpu")]
    return job.without(keys).with_settings(dict.fromkeys(sizes, 1))


def as_overrides(job: JobConfig, advice: Advice) -> list[str]:
    changed = advice.applied_to(job)

    def undone(key: str) -> str:
        return job.override(key, changed.get(key)) if key in job.defaults else f"~{key}"

    return [*(job.override(key, value) for key, value in advice.remedies.items()), *map(undone, advice.removed)]


def remedy_choices(job: JobConfig, catalogue: Catalogue) -> list[Settings]:
    """For each choice among the defects' remedies, all of them together. One may lead to a further defect."""
    choices: list[Settings] = []
    for choice in range(max((len(each.remedies) for each in catalogue.met_by(job)), default=0) or 1):
        remedies: dict[str, Any] = {}
        while True:
            certain = [each for each in catalogue.met_by(job.with_settings(remedies)) if not each.only_with]
            if not (more := {key: value for key, value in remedy_for(certain, choice).items() if key not in remedies}):
                break
            remedies |= more
        choices += [] if remedies in choices else [remedies]
    return sorted(choices, key=lambda remedies: len(catalogue.certain_in(job.with_settings(remedies))))


def _suspects(plan: JobPlan) -> list[str]:
    def place(key: str) -> int:
        return max(
            (n for n, pattern in enumerate(_ORDER) if pattern != "*" and matches_any((pattern,), key)), default=1
        )

    job = plan.job
    keys = filter(plan.comparison.runs_as_given, for_training(job).settings)
    return sorted((key for key in keys if without(job, [key]).get(key) != job.get(key)), key=place)


def _is_sound(job: JobConfig, catalogue: Catalogue) -> bool:
    """An option may be what keeps a known defect away, or what makes the layout possible."""
    try:
        require_possible(policy_of(job), catalogue.shape)
    except HilError:
        return False
    return not catalogue.certain_in(job)

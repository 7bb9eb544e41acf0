"""Finds what to change in a job that is wrong. A change is called a remedy only after a run with it was right."""

import bisect
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from ascend_hil.errors import HilError, NotCovered
from ascend_hil.globs import matches_any
from ascend_hil.recipe.answer import CHANGE, CHANGE_NOTE, CULPRITS
from ascend_hil.recipe.defect_matches import Catalogue, remedy_for
from ascend_hil.recipe.job import JobConfig, Settings, spelt
from ascend_hil.recipe.layout import require_possible
from ascend_hil.recipe.plan_runner import RUN_YOUR_OWN_JOB, PlanRunner
from ascend_hil.recipe.planning import JobPlan, case_of, plan_for
from ascend_hil.recipe.roles import has_role, policy_of, roles_of
from ascend_hil.recipe.running import say
from ascend_hil.recipe.unsupported_options import for_training
from ascend_hil.record.question import JobReading
from ascend_hil.text import one_line

# The order in which options are tried. Users are least willing to give up the later ones.
_ORDER = ("*model.*", "*", "*_size_per_gpu", "*_size", "*.strategy")

Change = TypeVar("Change")


@dataclass(frozen=True)
class Advice:
    remedies: Settings  # for known defects
    removed: tuple[str, ...] = ()  # options that make it wrong for a reason that is not known

    @property
    def keys(self) -> list[str]:
        return [*self.remedies, *self.removed]

    def applied_to(self, job: JobConfig) -> JobConfig:
        return _without(job.with_settings(self.remedies), list(self.removed))


def try_advice(reading: JobReading, runner: PlanRunner) -> str | None:
    """Looks for a change that makes the job right, and records it. If there is none, it returns the reason."""
    plan, measure, retrials = runner.plan, runner.measure, Retrials(runner)
    trained_right = not any(small.job in runner.progress.wrong for small in plan.training)
    remedies = _remedy_choices(plan.job, plan.catalogue)[0]
    if trained_right and not remedies:
        measure.observe("change", "none is needed, or none is known")
        return None
    if trained_right and len(retrials.untried(Advice(remedies))) == len(remedies):
        advice: Advice | None = Advice(remedies)  # a run would show nothing
    else:
        advice = _advice_for(plan, retrials.is_right, trained_right)
    if advice is None:
        note = "No change of options that we tried makes it right." if retrials.outcomes else "No option avoids it."
        measure.observe(CHANGE_NOTE, note)
        return note
    measure.observe(CHANGE, shlex.join(_as_overrides(plan.job, advice)))
    if advice.removed:
        measure.observe(CULPRITS, ", ".join(advice.removed))
    untried = retrials.untried(advice)
    measure.observe(CHANGE_NOTE, _note(advice, untried, plan, reading))
    if untried:
        raise NotCovered(f"no run can show the effect of {', '.join(untried)}", RUN_YOUR_OWN_JOB)
    return None


def fewest(changes: Sequence[Change], is_enough: Callable[[list[Change]], bool]) -> list[Change] | None:
    """Earlier changes are preferred. No change at all must not be enough. None where all together are not.

    The shortest prefix that is enough ends with a change that is needed. The search goes on before that one.
    """
    needed: list[Change] = []
    left = list(changes)
    if not left or not is_enough(left):
        return None
    while left:
        last = bisect.bisect_left(range(len(left) - 1), True, key=lambda end: is_enough([*left[: end + 1], *needed]))
        needed, left = [left[last], *needed], left[:last]
        if left and is_enough(needed):
            break
    return needed


@dataclass(frozen=True)
class Retrials:
    """Runs the job again with other options. The record keeps each outcome, but not as a failure of the check."""

    runner: PlanRunner
    outcomes: dict[str, str | None] = field(default_factory=dict)  # by the change, its first problem

    def is_right(self, job: JobConfig) -> bool:
        own = self.runner.plan.job
        keys = [key for key in {**own.settings, **job.settings} if own.settings.get(key) != job.settings.get(key)]
        name = "with " + " ".join(f"{key.removeprefix('actor_rollout_ref.')}={spelt(job.get(key))}" for key in keys)
        if name not in self.outcomes:
            say(f"trying {one_line(name, 100)}")
            self.outcomes[name] = next(self._problems(self._plan(job)), None)
            self.runner.measure.observe(name, self.outcomes[name] or "right")
        return self.outcomes[name] is None

    def untried(self, advice: Advice) -> list[str]:
        """Its keys whose values do not run as given."""
        plan = self._plan(advice.applied_to(self.runner.plan.job))
        runs, left_out = plan.comparison.runs_as_given, self.runner.progress.left_out
        return [key for key in advice.keys if not runs(key) or key.rpartition(".")[2] in left_out]

    def _plan(self, job: JobConfig) -> JobPlan:
        own = self.runner.plan
        return plan_for(job, own.catalogue, own.devices, own.simulated)

    def _problems(self, plan: JobPlan) -> Iterator[str]:
        """The layouts that were wrong go first."""
        wrong = [case_of(small) for small in self.runner.plan.training if small.job in self.runner.progress.wrong]
        training = sorted(plan.training, key=lambda small: case_of(small) not in wrong)
        parts: list[tuple[JobConfig | None, Callable[[PlanRunner], object]]] = [
            *((small.job, partial(PlanRunner.training, small=small)) for small in training),
            (plan.rollout, PlanRunner.rollout),
        ]
        for config, part in parts:
            if config is None or config in self.runner.progress.right:
                continue
            if problem := replace(self.runner, plan=plan).problem_in(part):
                yield problem
            else:
                self.runner.progress.right.append(config)


def _advice_for(plan: JobPlan, is_right: Callable[[JobConfig], bool], trained_right: bool) -> Advice | None:
    """`is_right` runs a job. Only the training is quick enough for a search among the options."""
    job, catalogue = plan.job, plan.catalogue
    choices = _remedy_choices(job, catalogue)
    for remedies in choices:
        if remedies and is_right(job.with_settings(remedies)):
            return Advice(remedies)
    remedies = {} if trained_right else choices[0]
    base = job.with_settings(remedies)
    if trained_right or catalogue.certain_in(base):  # a defect that no option avoids is explanation enough
        return None
    suspects = [key for key in _suspects(plan) if key not in remedies and _is_sound(_without(base, [key]), plan)]
    removed = fewest(suspects, lambda keys: _is_sound(it := _without(base, keys), plan) and is_right(it))
    return Advice(remedies, tuple(removed)) if removed else None


def _without(job: JobConfig, keys: list[str]) -> JobConfig:
    """A micro-batch must have a size, so it gets 1 instead of verl's default."""
    sizes = [key for key in keys if key.endswith("micro_batch_size_per_gpu")]
    return job.without(keys).with_settings(dict.fromkeys(sizes, 1))


def _as_overrides(job: JobConfig, advice: Advice) -> list[str]:
    changed = advice.applied_to(job)

    def undone(key: str) -> str:
        return job.override(key, changed.get(key)) if key in job.defaults else f"~{key}"

    return [*(job.override(key, value) for key, value in advice.remedies.items()), *map(undone, advice.removed)]


def _remedy_choices(job: JobConfig, catalogue: Catalogue) -> list[Settings]:
    """For each choice among the defects' remedies, all of them together. One may lead to a further defect."""
    choices: list[Settings] = []
    for choice in range(max((len(each.remedies) for each in catalogue.met_by(job)), default=0) or 1):
        remedies: dict[str, Any] = {}
        while True:
            certain = [each for each in catalogue.met_by(job.with_settings(remedies)) if not each.only_with]
            if not (more := {key: value for key, value in remedy_for(certain, choice).items() if key not in remedies}):
                break
            remedies |= more
        if remedies not in choices:
            choices.append(remedies)
    return sorted(choices, key=lambda remedies: len(catalogue.certain_in(job.with_settings(remedies))))


def _suspects(plan: JobPlan) -> list[str]:
    def place(key: str) -> int:
        return max(
            (n for n, pattern in enumerate(_ORDER) if pattern != "*" and matches_any((pattern,), key)), default=1
        )

    job = plan.job
    keys = filter(plan.comparison.runs_as_given, for_training(job).settings)
    return sorted((key for key in keys if _without(job, [key]).get(key) != job.get(key)), key=place)


def _is_sound(job: JobConfig, plan: JobPlan) -> bool:
    """An option may be what keeps a known defect away, or what makes the layout possible.

    It may also be what leaves a model out. verl's default estimator needs a critic, for which the job has no options.
    """
    try:
        require_possible(policy_of(job), plan.catalogue.shape)
    except HilError:
        return False
    adds_a_model = any(not has_role(plan.job, role.name) for role in roles_of(job))
    return not adds_a_model and not plan.catalogue.certain_in(job)


def _note(advice: Advice, untried: list[str], plan: JobPlan, reading: JobReading) -> str:
    outcome = "We tried it, and that run was right."
    if untried:
        names = ", ".join(key.removeprefix("actor_rollout_ref.") for key in untried)
        outcome = f"Not tried: no run can show the effect of {names}."
        if len(untried) < len(advice.keys):
            outcome += " With the rest, the run was right."
    after = plan.catalogue.certain_in(advice.applied_to(plan.job))
    avoided = plan.catalogue.certain_in(plan.job) - after
    if left := ({each.id for each in reading.certain} - avoided) | after:
        outcome += f" It does not avoid {', '.join(sorted(left))}."
    return f"Put that at the end of your command. {outcome}"

"""A critic's case: the model and the engine of an actor's case, under verl's keys for the critic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pytest

from ascend_hil.ranks import Program
from ascend_hil.training.cases import Case
from ascend_hil.training.compare import Comparison
from ascend_hil.training.reference import Reference, reference_programs
from ascend_hil.training.saved_models import program_in
from ascend_hil.training.setups import ACTOR, MODEL, override
from ascend_hil.training.trace import GRADIENT_NORM, LOSS
from ascend_hil.training.trial import Trial

VALUES, HEAD = "values", "head."
CLIP = 0.3
_KEYS = {
    f"{MODEL}.": "critic.model.",
    f"{ACTOR}.fsdp_config.": "critic.fsdp.",
    **{
        f"{ACTOR}.{key}": f"critic.{key}"
        for key in ("megatron.", "optim.", "strategy", "ppo_mini_batch", "ppo_micro_batch", "ppo_max_token_len")
    },
}


def critic_overrides(actors: Sequence[str]) -> list[str]:
    own = [each.replace(old, new) for each in actors for old, new in _KEYS.items() if old in each]
    return [*actors, *own, override("critic.cliprange_value", CLIP)]


@dataclass(frozen=True)
class CriticCase(Case):
    @property
    def overrides(self) -> list[str]:
        return critic_overrides(super().overrides)


def as_critics(cases: list[Any]) -> list[Any]:
    return [
        pytest.param(CriticCase(case.tiny_spec, case.setup), id=each.id, marks=each.marks)
        for each in cases
        for case in each.values
    ]


def compare_critic(trial: Trial, train: Program, *, values_only: bool = False) -> None:
    """verl draws the head at random, so the reference starts from the engine's, and is not cached."""
    traces = trial.run(train)
    head = {name: values for trace in traces for name, values in trace.initial.items() if name.startswith(HEAD)}
    reference = program_in("ascend_hil.training.reference_critic", "train", beside=reference_programs.train)
    exact = trial.ranks.run(reference, trial.spec, head, seconds=trial.spec.seconds)[0]
    comparison = Comparison(trial.measure, traces, Reference(replace(trial.spec, steps=1), exact, None))
    comparison.tokens(0, VALUES)
    if not values_only:
        comparison.scalar(0, LOSS)
        comparison.scalar(0, GRADIENT_NORM)
        comparison.gradients(0)

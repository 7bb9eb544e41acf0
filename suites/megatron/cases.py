"""Launches Megatron for a spec and a Setup that are given as objects. words.py writes both as words."""

import dataclasses
from typing import Any

import pytest

from ascend_hil.checks import Cause, Excuse, Program, RankModule, Ranks, Unmet
from ascend_hil.models.toy import Model
from ascend_hil.training.cases import require_divisible, with_users_model
from ascend_hil.training.megatron.setups import MegatronSetup
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import Trace
from suites.megatron.words import ADAM

programs = RankModule("suites.megatron.programs")

COSINE = dataclasses.replace(ADAM, schedule="cosine")
_UNSUITED = Excuse(Cause.MODEL_UNSUITED)


def recipe_for(model: Model, **choices: Any) -> TrainingSpec:
    return dataclasses.replace(TrainingSpec(model, optimizer=ADAM), **choices)


def with_user_model(model: Any, spec: TrainingSpec, setup: MegatronSetup) -> TrainingSpec:
    """The spec, on the checkpoint that --model names if there is one. `model` is the fixture."""
    own, layout = with_users_model(spec, model), setup.layout
    chosen = own.model
    has_experts = bool(chosen.info.experts)
    if layout.ep * layout.etp > 1 and not has_experts:
        raise Unmet(
            "this layout spreads experts, and the checkpoint has none", "Give --model a MoE checkpoint.", _UNSUITED
        )
    if has_experts and layout.tp > 1 and layout.ep * layout.etp == 1 and chosen != spec.model:
        raise Unmet(
            "this layout is for a dense model, and the checkpoint is MoE", "Give --model a dense checkpoint.", _UNSUITED
        )
    if chosen != spec.model:
        require_divisible("attention heads", chosen.info.heads, layout.tp)
        require_divisible("experts", chosen.info.experts, layout.ep)
        require_divisible("key heads", max(chosen.info.kv_heads, layout.tp), min(chosen.info.kv_heads, layout.tp))
    return own


def case(name: str, spec: TrainingSpec, setup: MegatronSetup, level: str = "standard") -> Any:
    marks = [pytest.mark.devices(setup.layout.ranks), pytest.mark.level(level)]
    return pytest.param(spec, setup, id=name, marks=marks)


def train(ranks: Ranks, spec: TrainingSpec, setup: MegatronSetup, shared: bool = False) -> list[Trace]:
    return launch(ranks, programs.train, spec, setup, shared=shared)


def launch(
    ranks: Ranks, program: Program, spec: TrainingSpec, setup: MegatronSetup, *args: Any, shared: bool = False
) -> list[Any]:
    count, seconds = setup.layout.ranks, spec.seconds
    return ranks.run(program, spec, setup, *args, count=count, seconds=seconds, shared=shared, compiles=True)

"""A defect's conditions, held to the cases of the checks that show it and of those that do not."""

import importlib
from functools import partial
from pathlib import Path

import pytest
from recipe_samples import ACTOR, CONFIGS, DEFECTS, ROLLOUT

from ascend_hil.defects.triggers import Trigger
from ascend_hil.paths import root
from ascend_hil.recipe.encounters import fact
from ascend_hil.recipe.job import Job
from ascend_hil.recipe.roles import Role
from ascend_hil.recipe.shapes import published, shape_of
from suites.training.cases import Case
from suites.training.critic import CriticCase
from tools.options.usage import settings

TRIGGERED = [defect for defect in DEFECTS if defect.triggers]


def cases_of_checks():
    """Each check's id, with the case that is its parameter or that its body names."""
    for file in sorted(file for area in ("algorithm", "fsdp", "megatron") for file in root().glob(f"suites/{area}/test_*.py")):
        names = vars(importlib.import_module(f"suites.{file.parent.name}.{file.stem}"))
        for name, check in ((name, each) for name, each in names.items() if name.startswith("test_")):
            marks = [mark for mark in getattr(check, "pytestmark", []) if mark.name == "parametrize"]
            given = [(f"-{each.id}", each.values[0]) for mark in marks for each in mark.args[1] if hasattr(each, "id")]
            for words, case in given or [("", names.get(each)) for each in check.__code__.co_names]:
                if hasattr(type(case), "overrides"):
                    yield f"{file.parent.name}/{file.name}::{name}[a5{words}]", getattr(case, "given", case)


CASES = list(cases_of_checks())


def facts_of(case):
    given = settings(case.overrides)
    groups = ("model_engine=megatron",) if given.pop("model_engine", None) else ()
    if not isinstance(case, Case):
        role = "critic" if any(key.startswith("critic.") for key in given) else "actor"
        return partial(fact, Role(Job(CONFIGS, "ppo", settings=given), role), published("27B"))
    role = "critic" if isinstance(case, CriticCase) else "actor" if case.tiny_recipe.trains else "ref"
    job = Job(CONFIGS, "ppo", groups, given | {"trainer.n_gpus_per_node": case.setup.ranks, "trainer.save_freq": 1})
    return partial(fact, Role(job, role), shape_of(case.tiny_recipe.model.config, Path("tiny/config.json")))


@pytest.fixture(scope="module")
def facts():
    return [(check, case, facts_of(case)) for check, case in CASES]


@pytest.mark.parametrize("defect", TRIGGERED, ids=lambda defect: defect.id)
def test_case_that_shows_a_defect_meets_its_conditions(defect, facts):
    showing = [(check, known) for check, _, known in facts if defect.shows_in(check)]
    assert [check for check, known in showing if not any(each.holds(known) for each in defect.triggers)] == []
    assert showing


@pytest.mark.parametrize("defect", TRIGGERED, ids=lambda defect: defect.id)
def test_case_that_trains_right_is_not_certain_to_meet_it(defect, facts):
    others = [(check, known) for check, _, known in facts if "/test_training.py" in check and not defect.shows_in(check)]
    certain = [each for each in defect.triggers if not each.only_with]
    assert [check for check, known in others if any(each.holds(known) for each in certain)] == []

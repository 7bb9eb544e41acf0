"""One launch answers the questions of all the selected checks."""

from typing import Any

import pytest

from ascend_hil.checks import Feature, RankError, RankModule, Ranks, Subjects, require_release
from ascend_hil.lab.batches import outcomes_of
from suites.algorithm.cases import AlgorithmCase
from suites.algorithm.questions import AlgorithmCall

programs = RankModule("suites.algorithm.programs", without=("megatron", "mindspeed"))


@pytest.fixture
def case(question: AlgorithmCall) -> AlgorithmCase:
    return question.case


@pytest.fixture
def found(request: pytest.FixtureRequest, question: AlgorithmCall, ranks: Ranks, subject: Subjects) -> Any:
    """verl's answer to the check's question."""
    subject.require("verl", install="make sim")
    require_release(Feature("verl", f"{question.about} of this kind", question.case.since), subject.get("verl"))
    asked = (getattr(item, "callspec", None) for item in request.session.items)
    given = (each.params.get("question") for each in asked if each)
    questions = list({id(each): each for each in given if isinstance(each, AlgorithmCall)}.values())
    plain = [(each.about, each.case, each.arguments) for each in questions]
    outcome = outcomes_of(ranks, programs.answer, plain)[0][questions.index(question)]
    if outcome.raised:
        raise RankError(str(outcome.raised), outcome.trace, outcome.raised)
    return outcome.returned

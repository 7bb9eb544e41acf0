"""One launch answers the questions of all the selected checks."""

from typing import Any

import pytest

from ascend_hil.lab.launcher import Ranks
from ascend_hil.ranks import RankModule
from ascend_hil.ranks.failures import RankError
from ascend_hil.subjects.features import Feature, require_release
from ascend_hil.subjects.lookup import Subjects
from suites.algorithm.cases import Case
from suites.algorithm.questions import Question
from suites.runtime.batches import outcomes_of

programs = RankModule("suites.algorithm.programs", without=("megatron", "mindspeed"))


@pytest.fixture
def case(question: Question) -> Case:
    return question.case


@pytest.fixture
def found(request: pytest.FixtureRequest, question: Question, ranks: Ranks, subject: Subjects) -> Any:
    """verl's answer to the check's question."""
    subject.require("verl", install="make sim")
    require_release(Feature("verl", f"{question.about} of this kind", question.case.since), subject.get("verl"))
    asked = (getattr(item, "callspec", None) for item in request.session.items)
    given = (each.params.get("question") for each in asked if each)
    questions = list({id(each): each for each in given if isinstance(each, Question)}.values())
    plain = [(each.about, each.case, each.arguments) for each in questions]
    outcome = outcomes_of(ranks, programs.answer, plain)[0][questions.index(question)]
    if outcome.raised:
        raise RankError(str(outcome.raised), outcome.trace, outcome.raised)
    return outcome.returned

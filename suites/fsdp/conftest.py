"""The fixture `trial`: the check's `case` on this node."""

import pytest

from ascend_hil.checks import Measure, Ranks, Subjects
from ascend_hil.models.checkpoint import ModelChoice
from ascend_hil.training.cases import Case
from ascend_hil.training.trial import Trial


@pytest.fixture(autouse=True)
def _applicable(verl_trains_qwen3_5: None) -> None:
    """For every check of the area."""


@pytest.fixture
def trial(case: Case, ranks: Ranks, model: ModelChoice, subject: Subjects, measure: Measure) -> Trial:
    return Trial(case.spec(model), case.setup, ranks, subject, measure)

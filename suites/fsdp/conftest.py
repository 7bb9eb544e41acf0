"""What every FSDP check does: launch a case, and compare its traces with the reference."""

import pytest

from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.subjects.lookup import Subjects
from fixtures.model import ModelChoice
from suites.fsdp.cases import Case
from suites.fsdp.trial import Trial


@pytest.fixture(autouse=True)
def _applicable(verl_trains_qwen3_5: None) -> None:
    """For every check of the area."""


@pytest.fixture
def trial(case: Case, ranks: Ranks, model: ModelChoice, subject: Subjects, measure: Measure) -> Trial:
    return Trial(case.recipe(model), case.setup, ranks, subject, measure)

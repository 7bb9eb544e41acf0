"""What every FSDP check does: launch a case, and compare its traces with the reference."""

import pytest

from ascend_hil.checks import Measure, Ranks, Subjects
from ascend_hil.models.checkpoint import ModelChoice
from suites.fsdp.cases import Case
from suites.fsdp.trial import Trial


@pytest.fixture(autouse=True)
def _applicable(verl_trains_qwen3_5: None) -> None:
    """For every check of the area."""


@pytest.fixture
def trial(case: Case, ranks: Ranks, model: ModelChoice, subject: Subjects, measure: Measure) -> Trial:
    return Trial(case.spec(model), case.setup, ranks, subject, measure)

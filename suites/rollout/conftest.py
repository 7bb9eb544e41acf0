import pytest

from ascend_hil.evidence import Measure
from ascend_hil.lab.launcher import Ranks
from ascend_hil.subjects.lookup import Subjects
from suites.rollout.comparisons import Rollout


@pytest.fixture
def rollout(
    vllm_runs_on_ascend: None, verl_trains_qwen3_5: None, ranks: Ranks, subject: Subjects, measure: Measure
) -> Rollout:
    return Rollout(ranks, subject, measure)

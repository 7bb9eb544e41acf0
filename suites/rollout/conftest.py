import pytest

from ascend_hil.checks import Measure, Ranks, Subjects
from ascend_hil.rollout.comparisons import Rollout


@pytest.fixture
def rollout(
    vllm_runs_on_ascend: None, verl_trains_qwen3_5: None, ranks: Ranks, subject: Subjects, measure: Measure
) -> Rollout:
    return Rollout(ranks, subject, measure)

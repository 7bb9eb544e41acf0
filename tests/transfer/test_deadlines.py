from types import SimpleNamespace

import pytest

from ascend_hil.lab.launcher import DEADLINE_SECONDS
from suites.transfer.deliveries import BucketedPlan, EnginePlan
from suites.transfer.launches import by_buckets, by_engine
from suites.transfer.payloads import LONG_RUN


@pytest.mark.parametrize(
    ("launch", "plan"),
    [(by_buckets, BucketedPlan((LONG_RUN,), ipc=None)), (by_engine, EnginePlan("hccl", (LONG_RUN,)))],
    ids=["bucketed", "engine"],
)
def test_a_launch_outlasts_hccls_own_time_out(launch, plan):
    ranks = SimpleNamespace(run=lambda *_, seconds, **__: seconds)
    assert launch(ranks, plan) >= DEADLINE_SECONDS

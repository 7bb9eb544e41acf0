"""The nodes that cluster checks run on."""

import pytest

from ascend_hil.checks import NotRun
from ascend_hil.lab.cluster import Member, Survey


@pytest.fixture
def members(cluster: Survey) -> tuple[Member, ...]:
    """Two or more. The first check of the suite says why there are fewer."""
    if len(cluster.members) < 2:
        raise NotRun(
            "; ".join(["the cluster has one usable node", *cluster.absent]), "Start another with NPU resources."
        )
    return cluster.members

"""Each pair of nodes by itself, so that a bad link has a name."""

from itertools import combinations

import pytest

from ascend_hil.checks import RankFailure, RankModule
from ascend_hil.record.model import Fault

links = RankModule("suites.cluster.links")
ELEMENTS = 1 << 20


@pytest.mark.level("quick")
def test_collectives_cross_every_link(members, ranks):
    """Between each two nodes, an all-reduce and a broadcast in each direction bring the right values."""
    bad = []
    for pair in combinations(members, 2):
        link = f"the link between {pair[0].name} and {pair[1].name}"
        try:
            answers = ranks.run(links.exchange, ELEMENTS, count=2, nodes=pair)
        except RankFailure as failure:
            if failure.fault is not Fault.SUBJECT:  # such as a lost node
                raise
            bad.append(f"{link} fails: {failure}")
        else:
            bad += [f"{link} corrupts {name}" for answer in answers for name, right in answer.items() if not right]
    assert not bad, "\n".join(bad)

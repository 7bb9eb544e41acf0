"""A runtime check that others rely on. test_blame.py names this file."""

import pytest

from ascend_hil.ranks import RankModule

programs = RankModule("suites.runtime.programs")


@pytest.mark.devices(2)
@pytest.mark.explains("fsdp/*", devices=2)
def test_ranks_add_up(ranks):
    assert ranks.run(programs.add_up, count=2) == [3.0, 3.0]

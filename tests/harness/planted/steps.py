"""Checks that rely on sums.py, and one that does not. test_blame.py runs them as suites/fsdp/steps.py."""

import pytest

from ascend_hil.ranks import RankModule

programs = RankModule("suites.runtime.programs")


@pytest.mark.devices(2)
def test_gradients(ranks, measure):
    measure.at_most("error of the gradient", abs(ranks.run(programs.add_up, count=2)[0] - 3), 0.1)


@pytest.mark.devices(2)
def test_loss(ranks):
    assert ranks.run(programs.add_up, count=2)[1] == 3, "the loss is wrong"


def test_verl_is_wrong_on_one_device(ranks):
    assert ranks.run(programs.hold, 0) == ["an answer"]

"""Checks whose rank logs a race, as the simulated device would, and answers rightly."""

import pytest

from ascend_hil.ranks import RankModule

programs = RankModule("suites.runtime.programs")


@pytest.mark.parametrize("case", ["new", "ours", "known", "known-and-new", "then-skipped"])
def test_race(ranks, case):
    files = {"ours": ["suites/a.py"], "known": ["verl/known.py"], "known-and-new": ["verl/known.py", "verl/new.py"]}
    assert ranks.run(programs.log_races, files.get(case, ["verl/new.py"])) == [None]
    if case == "then-skipped":
        pytest.skip("nothing more to do")

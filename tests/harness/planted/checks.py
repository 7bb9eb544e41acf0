"""Checks that go wrong in every way. The harness's tests run them as suites/runtime/test_planted.py."""

import os
import signal
import sys

import pytest

from ascend_hil.ranks import RankModule

programs = RankModule("suites.runtime.programs")
moved = RankModule("suites.runtime.moved")
asks_on_import = RankModule("suites.runtime.asks_on_import")
names_on_import = RankModule("suites.runtime.names_on_import")
enters_on_import = RankModule("suites.runtime.enters_on_import")


def test_first(ranks):
    assert ranks.run(programs.hold, 0) == [None]


@pytest.mark.devices(2)
def test_ends_raising(ranks):
    ranks.run(programs.raise_second_first, count=2)


@pytest.mark.devices(2)
def test_ends_segfaulting(ranks):
    ranks.run(programs.segfault, count=2)


def test_ends_hanging(ranks):
    ranks.run(programs.hang_here, seconds=2)


def test_ends_flooding(ranks):
    assert ranks.run(programs.flood) == [None]


def test_ends_with_a_cann_log(ranks):
    ranks.run(programs.log_to_cann_and_fail)


def test_ends_with_a_tensor(ranks):
    ranks.run(programs.return_a_tensor)


@pytest.mark.parametrize("case", ["one", "two"])
def test_ends_on_a_moved_api(ranks, case):
    ranks.run(moved.anything)


@pytest.mark.devices(2)
def test_ends_well(ranks, measure):
    for index, facts in enumerate(ranks.run(programs.describe, count=2)):
        measure.observe(f"rank {index}", facts)
    assert "torch" not in sys.modules


@pytest.mark.devices(9)
def test_ends_short_of_devices(ranks):
    raise AssertionError("never reached")


@pytest.mark.hardware
def test_ends_without_hardware():
    raise AssertionError("never reached")


@pytest.mark.parametrize("case", ["open", "open-and-more", "other", "fixed", "gone", "nan"])
def test_defect(measure, case):
    errors = {"open": {"leak": 1}, "open-and-more": {"leak": 1, "loss": 1}, "other": {"loss": 1}, "fixed": {"ack": 1}}
    for name, value in (errors | {"gone": {"leak": 0}, "nan": {"loss": float("nan")}})[case].items():
        measure.at_most(name, value, 0.5)


def test_rank_sees_variables(ranks, measure):
    [seen] = ranks.run(programs.variables, os.environ.get("PLANTED_VARIABLES", "").split())
    for name, value in seen.items():
        measure.observe(name, value)


@pytest.mark.devices(2)
def test_rank_imports(ranks, measure):
    measure.observe("device and frozen", ranks.run(asks_on_import.at_import, count=2))


def test_rank_names_the_chip(ranks, node):
    assert ranks.run(names_on_import.at_import) == [node.soc_name]


@pytest.mark.parametrize("then", ["die", "return"])
def test_rank_builds(ranks, measure, then):
    measure.observe("left", ranks.run(programs.build_extension, then))


@pytest.mark.parametrize("case", range(8))
def test_one_launch(ranks, case):
    assert ranks.run(programs.hold, 0, shared=True) == [None]


@pytest.mark.parametrize("case", range(4))
def test_large(ranks, case):
    ranks.run(programs.hold, 0.5, large=True)


def test_prints():
    print("from the check")


def test_stays(ranks):
    ranks.run(programs.hang_here)


def test_kills_its_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def test_breaks_the_device(ranks):
    ranks.run(programs.break_the_device)


@pytest.mark.parametrize("count", [pytest.param(n, marks=pytest.mark.devices(n)) for n in (1, 4, 3, 4, 2, 3)])
def test_shares_the_node(ranks, count):
    if count == 1:  # the others leave it a device, so it can wait for its twin in another run
        ranks.run(programs.meet, os.environ["PLANTED_MEETING"])
    else:
        ranks.run([programs.hold], 0.3, devices=count)


@pytest.mark.level("full")
def test_is_long():
    assert "torch" not in sys.modules


def test_last(ranks):
    assert ranks.run(programs.hold, 0) == [None]


@pytest.mark.devices(2)
def test_lease_is_kept(ranks, measure):
    measure.observe("opened and leased", ranks.run(enters_on_import.opened_and_leased, count=2))


def test_lease_of_one_device(ranks, measure):
    measure.observe("opened and leased", ranks.run(programs.opened_and_leased))


def test_guess_about_hardware(measure):
    measure.as_simulated("bytes left", 512, 0)

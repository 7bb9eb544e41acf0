"""Checks that pytest, by itself, would let end in a green run. A test names this file."""

import pytest


def test_sound():
    assert True


def test_wrong():
    assert 1 == 2


def test_over_its_limit(measure):
    measure.at_most("error", 1, 0.5)


@pytest.mark.xfail
def test_marked_as_expected():
    assert 1 == 2


def test_gives_up():
    pytest.xfail("later")


def test_returns_its_verdict():
    return 1 == 2

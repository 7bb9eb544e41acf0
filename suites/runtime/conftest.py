"""One launch for all single-device cases, and a note on how to read a failure."""

from collections.abc import Generator

import pytest

from ascend_hil.checks import HilError, RankModule, Ranks
from ascend_hil.lab.batches import CallResult, outcomes_of

programs = RankModule("suites.runtime.programs")

FAILURE_NOTE = (
    "Either this node or the suite's model of it is wrong. If the node is sound, simulated passes that rely on "
    "this behaviour prove nothing: report it with `ascend-hil pack`. See docs/simulation.md."
)


@pytest.fixture
def device(ranks: Ranks) -> dict[str, CallResult]:
    """The outcome of each case that needs one device and only torch."""
    return outcomes_of(ranks, programs.on_one_device)[0]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    try:
        return (yield)
    except Exception as error:
        if not isinstance(error, HilError) and item.path.name != "test_verl_workers.py":  # there, verl is the subject
            error.add_note(FAILURE_NOTE)
        raise


pytest_runtest_setup = pytest_runtest_call  # a shared launch fails in a fixture

"""Checks that fail through different parties. A test names this file, since pytest would not find it."""

import pytest

from ascend_hil.ranks import RankModule
from ascend_hil.subjects import features

mistakes = RankModule("suites.runtime.mistakes")
programs = RankModule("suites.runtime.programs")


@pytest.mark.parametrize(
    "name",
    [
        "misspell_a_name",
        "misspell_an_attribute",
        "misspell_a_function",
        "take_too_many_arguments",
        "no_such_program",
        "use_what_is_not_modelled",
        "use_a_dtype_that_the_cpu_lacks",
        "call_a_missing_operator",
        "fill_the_disk",
        "kill_the_supervisor",
        "pass_a_host_tensor",
        "trip_over_a_wrong_value",
        "assert_about_the_subject",
        "reach_a_mistake_of_the_subject",
        "listen_in_the_temporary_folder",
    ],
)
def test_program(ranks, name):
    ranks.run(getattr(mistakes, name))


@pytest.mark.parametrize("case", range(3))
def test_shared_hang(ranks, case):
    ranks.run(programs.hold, 600, seconds=0.2, shared=True)


@pytest.mark.parametrize("case", range(3))
def test_moved_feature(subject, case):
    raise subject.missing(features.DELTA_SYNC)


@pytest.mark.parametrize("case", range(2))
def test_renamed_function(ranks, case):
    ranks.run(mistakes.call_a_renamed_function)


def test_overflow(ranks):
    ranks.run(mistakes.overflow_shared_memory)

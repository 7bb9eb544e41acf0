"""`--complete`: which checks run, with which options, and which runs it refuses."""

import dataclasses

import pytest

from ascend_hil.errors import HilError
from ascend_hil.plugin.completion import inherited_options, refuse_other_conditions
from ascend_hil.record.completion import remaining
from ascend_hil.record.model import Outcome
from tools.sample_runs import VERL, lab_run, simulated_run, with_result

WHOLE = lab_run("a5", checks=[check for check in lab_run("a5").checks if check.area != "cluster"])
EVERY_CHECK = simulated_run().checks


def left(*runs, only_planned=True):
    return sorted(check_id.partition("::test_")[2] for check_id in remaining(runs, EVERY_CHECK, only_planned))


@pytest.mark.parametrize("outcome", Outcome)
def test_only_a_check_without_a_result_runs_again(outcome):
    again = outcome in ("not_run", "interrupted", "skipped", "not_covered")
    assert left(with_result(WHOLE, "step", outcome)) == ["step[a5]"] * again


def test_a_selection_adds_what_the_run_left_out_on_its_own_generation():
    narrowed = with_result(WHOLE, "step", None)
    assert (left(narrowed), left(narrowed, only_planned=False)) == ([], ["collective[a5]", "step[a5]"])


def test_several_runs_are_completed_together():
    first, second = with_result(WHOLE, "fsdp", Outcome.NOT_RUN), with_result(WHOLE, "long", Outcome.INTERRUPTED)
    assert left(first, second) == ["long[a5]"]


def test_a_run_that_died_after_its_last_check_repeats_its_quickest_pass():
    run = with_result(with_result(WHOLE, "handle", Outcome.PASSED, duration=0.1), "step", Outcome.FAILED, duration=0)
    assert left(dataclasses.replace(run, complete=False)) == ["handle[a5]"]


def test_the_options_are_inherited_except_the_cluster_and_a_checkout_that_is_gone(tmp_path):
    arguments = ("-m", "a5", "--devices", "8-11", f"--verl={tmp_path}", "--slime=gone", "--ray=head", "--run-dir=x")
    options = inherited_options([lab_run("a5", arguments=(*arguments, "--deadline-scale=2"), model="/models/q")])
    assert options == {
        "devices": "8-11",
        "verl": str(tmp_path),
        "level": "full",
        "model": "/models/q",
        "deadline_scale": 2,
    }


@pytest.mark.parametrize(
    ("earlier", "told"),
    [
        (lab_run("a5", review_of="abc"), "no policy accepts it"),
        (lab_run("a5", arguments=("--setup-plan",)), "no policy accepts it"),
        (lab_run("a5", checks=[]), "has no check"),
        (lab_run("a3"), "it is for A3, and this node is A5"),
        (simulated_run(), "it was simulated, and this run is on hardware"),
        (lab_run("a5", subjects=(dataclasses.replace(VERL, commit="9" * 40),)), "verl differs"),
        (lab_run("a5", suite_commit="9" * 40), "ascend-hil's commit differs"),
    ],
)
def test_a_run_that_the_gate_would_not_merge_is_refused(earlier, told):
    refuse_other_conditions(WHOLE, WHOLE, ["a5"], simulated=False)
    with pytest.raises(HilError, match=told):
        refuse_other_conditions(earlier, WHOLE, ["a5"], simulated=False)

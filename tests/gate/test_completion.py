"""`--complete`: which checks run, with which options, and which runs it refuses."""

import dataclasses
import time

import pytest

from ascend_hil.errors import HilError
from ascend_hil.gate.consistency import remaining
from ascend_hil.gate.decide import decide
from ascend_hil.gate.policy import load_policy
from ascend_hil.plugin.completion import inherited_options, refuse_other_conditions
from ascend_hil.record.model import Outcome, Stack, Subject
from tools.sample_runs import ENTRIES, VERL, lab_run, simulated_run, with_checks, with_result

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
    refuse_other_conditions(WHOLE, WHOLE)
    with pytest.raises(HilError, match=told):
        refuse_other_conditions(earlier, WHOLE)


def on_node(**changes):
    return {"nodes": (dataclasses.replace(WHOLE.nodes[0], **changes),)}


def halves(**changes):
    first = with_result(dataclasses.replace(WHOLE, suite_digest="a" * 64, python="3.11"), "step", None)
    whole = dataclasses.replace(with_checks(first, WHOLE.checks), started=first.started + 1, **changes)
    return first, with_result(whole, "handle", None), whole


def verdict(*runs):
    return decide(runs, dataclasses.replace(load_policy("release"), generations=("a5",)), ENTRIES, time.time()).verdict


OTHER_CONDITIONS = {
    "the driver": on_node(driver_version="24.1.rc2"),
    "CANN": on_node(cann_version="8.5.0"),
    "the chip": on_node(soc_name="Ascend950PR_9579"),
    "torch_npu": on_node(torch_npu_version="2.10.0"),
    "the architecture": on_node(architecture="x86_64"),
    "the model": {"model": "/models/other"},
    "Python": {"python": "3.12"},
    "the stack": {"stack": Stack("pinned", True)},
    "triton": {"subjects": (VERL, Subject("triton", "3.5.0", "/site"))},
    "ascend-hil's code": {"suite_digest": "b" * 64},
}


@pytest.mark.parametrize("what", OTHER_CONDITIONS)
def test_a_run_under_other_conditions_completes_nothing(what):
    first, second, _ = halves(**OTHER_CONDITIONS[what])
    with pytest.raises(HilError, match=f"{what} differs"):
        refuse_other_conditions(first, second)
    assert verdict(first, second) == "too little evidence"


def test_a_run_under_other_conditions_cannot_end_a_killed_run_for_it():
    _, second, _ = halves(**OTHER_CONDITIONS["the driver"])
    assert verdict(dataclasses.replace(WHOLE, complete=False), second) == "too little evidence"


def test_a_whole_run_on_another_driver_is_further_evidence_whose_failures_count():
    first, _, whole = halves(**OTHER_CONDITIONS["the driver"])
    assert (verdict(first, whole), verdict(with_result(first, "long", Outcome.FAILED), whole)) == ("pass", "fail")


@pytest.mark.parametrize(
    "changes", [on_node(hostname="lab-8", devices=()), {"subjects": (VERL, Subject("slime", "0.3", "/src"))}]
)
def test_another_machine_of_its_kind_and_an_optional_subject_may_complete_a_run(changes):
    first, second, _ = halves(**changes)
    refuse_other_conditions(first, second)
    assert verdict(first, second) == "pass"

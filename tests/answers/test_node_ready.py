"""The lab's question, asked of records of the real must-pass list."""

import dataclasses

import pytest

from ascend_hil.errors import Cause, Excuse
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.gate.policy import load_policy
from ascend_hil.gate.readiness import judge_node, node_question
from ascend_hil.paths import root
from ascend_hil.record.model import DeviceResult, Fault, Outcome
from ascend_hil.record.rule import Verdict
from ascend_hil.report.index import answer_for, index_page
from ascend_hil.report.terminal import summary_lines
from tools.sample_runs import node, simulated_run, with_result

MUST_PASS = load_must_pass(root() / "reports" / "must-pass.toml")
QUICK = [each for each in MUST_PASS if (each.generation, each.level) == ("a5", "quick") and not each.needs.cluster]
STEPS = ("copy", "compute", "collective")
GOOD = tuple(DeviceResult(device, STEPS) for device in (4, 5, 6))


def first_look(seventh=None, outcome=Outcome.PASSED):
    question = node_question(MUST_PASS, ["a5"], hardware=True, cluster=False)
    run = simulated_run(QUICK, nodes=(node("a5", simulated=False),), question=question, level="quick")
    run = with_result(run, "suites/", Outcome.PASSED)
    return with_result(run, "every_device", outcome, devices=(*GOOD, seventh or DeviceResult(7, STEPS)))


def test_level_quick_runs_each_area_of_the_mission_on_devices():
    on_devices = {entry.area for entry in QUICK if entry.needs.devices and not entry.needs.mocked}
    assert on_devices >= {"identity", "ipc", "fsdp", "megatron", "transfer"}
    assert sum(entry.needs.every_device for entry in QUICK) == 1


def test_a_healthy_node_is_ready_in_the_summary_and_on_the_page():
    run = first_look()
    lines, page = summary_lines(run), index_page([run])
    assert "Is this node ready? Yes. 7 of 7 areas passed at level quick" in lines
    assert [line.split()[2:4] for line in lines if " device " in line] == [[str(n), "works"] for n in range(4, 8)]
    assert "Is this node ready?" in page
    assert all(f"A5 {device}" in page for device in range(4, 8))
    assert "merged" not in page


def test_a_simulated_node_is_never_called_this_node():
    run = dataclasses.replace(first_look(), nodes=(node("a5"),))
    assert answer_for([run])[0].ruling.question == "Is this simulated node ready?"


def test_a_named_policy_asks_the_gates_question():
    assert answer_for([first_look()], load_policy("release"))[0].ruling.question == "May this ship?"


def test_a_bad_device_is_a_no_and_its_text_stays_text():
    run = first_look(DeviceResult(7, ("copy",), problem="compute: <b>3</b> values are wrong"), Outcome.ERROR)
    assert judge_node(run).verdict is Verdict.FAIL
    assert any(line.split()[2:5] == ["7", "BAD", "compute:"] for line in summary_lines(run))
    assert "&lt;b&gt;3" in index_page([run])


def test_the_manuals_answer_is_what_the_summary_prints():
    shown = (root() / "docs" / "lab.md").read_text().partition("```text\n")[2].partition("```")[0].splitlines()
    devices = (GOOD[0], DeviceResult(5, ("copy",), problem="compute: 212 of 65,536 values are wrong"))
    printed = summary_lines(with_result(first_look(), "every_device", Outcome.ERROR, devices=devices))
    assert shown == printed[-4:-1]


@pytest.mark.parametrize(
    ("run", "gap"),
    [
        (first_look(DeviceResult(7, not_tried="it is busy")), "device 7: it is busy"),
        (with_result(first_look(), "megatron/", Outcome.NOT_COVERED, message="no bridge"), "no bridge"),
        (with_result(first_look(), "fsdp/", Outcome.SKIPPED, message="needs 2 devices"), "needs 2 devices"),
        (with_result(first_look(), "transfer/", None), "deselected"),
        (with_result(first_look(), "fsdp/", Outcome.ERROR, fault=Fault.HARNESS, message="ours"), "ours"),
        (
            with_result(first_look(), "fsdp/", Outcome.NOT_APPLICABLE, excuse=Excuse(Cause.RELEASE_TOO_OLD)),
            "not applicable",
        ),
    ],
)
def test_what_did_not_run_leaves_the_answer_open_and_is_named(run, gap):
    lines = summary_lines(run)
    assert any(line.startswith("Is this node ready? Not fully checked") for line in lines)
    assert any(line.startswith("Not checked:") and gap in line for line in lines)


def test_a_pin_that_differs_and_a_node_without_ipc_are_no_gaps():
    run = with_result(first_look(), "test_pins", Outcome.SKIPPED, excuse=Excuse(Cause.STACK_NOT_NAMED))
    run = with_result(run, "test_ipc_works", Outcome.NOT_APPLICABLE, excuse=Excuse(Cause.NODE_LACKS_FEATURE))
    assert judge_node(run).verdict is Verdict.PASS

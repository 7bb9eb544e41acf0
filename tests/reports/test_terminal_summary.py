"""What pytest prints last."""

import dataclasses

from ascend_hil.record.model import Outcome, Subject
from ascend_hil.report.terminal import summary_lines
from tools.sample_runs import lab_run, simulated_run, with_result


def summary(run):
    return [" ".join(line.split()) for line in summary_lines(run)]


def test_the_table_puts_a_failure_under_its_own_generation():
    lines = summary_lines(with_result(simulated_run(), "handle[a3]", Outcome.FAILED))
    header, row = (next(line for line in lines if word in line) for word in ("a2 (simulated)", "FAILED"))
    assert row.split() == ["ipc", "1", "passed", "1", "FAILED", "1", "passed"]
    assert header.index("a3") < row.index("FAILED") < header.index("a5")


def test_the_last_line_tells_simulated_from_hardware():
    assert summary(simulated_run())[-1].startswith("The node was simulated")
    assert summary(lab_run("a5"))[-1] == "5 checks ran on hardware; 1 used a mocked node."


def test_an_open_defect_comes_with_its_severity_workaround_and_fix():
    text = "\n".join(summary(with_result(simulated_run(), "step", Outcome.KNOWN_DEFECT, defect="leak")))
    assert "leak (silently changes results; 3 checks)" in text
    assert "Workaround: Turn packing off.\nFixed in: verl 9.9" in text


def test_stand_ins_and_defects_that_are_gone_are_named():
    run = simulated_run(subjects=(Subject("transformers", "5.4.0", "/site", stand_in_for="c" * 40),))
    lines = summary(with_result(run, "step[a5]", Outcome.PASSED, no_longer_reproduces=("leak",)))
    assert "transformers 5.4.0, stand-in for cccccccccccc /site" in lines
    assert "leak no longer reproduces in 1 check." in lines


def test_failures_that_show_one_defect_are_one_entry():
    run = with_result(simulated_run(), "step", Outcome.FAILED, defect="old", message="Move to 0.9.1.\nno IPC")
    lines = summary(with_result(run, "handle", Outcome.FAILED, defect="old", message="Move to 0.9.1.\nwrong path"))
    expected = [
        "failed: suites/ipc/test_ipc.py::test_handle[a2] and 5 more like it",
        "Move to 0.9.1.",
        "wrong path",
        "",
    ]
    assert lines[lines.index("Failures:") + 1 :][:4] == expected


def test_each_reason_is_given_once_with_a_count():
    assert [line for line in summary(simulated_run()) if "needs more" in line] == [
        "6 checks: needs more than this node"
    ]


def test_repeats_list_the_unsteady_check_first():
    run = simulated_run()
    twice = dataclasses.replace(run, checks=run.checks + with_result(run, "step[a5]", Outcome.FAILED).checks)
    lines = summary(twice)
    assert lines[lines.index("Repeats:") + 1] == "1/2 passed suites/fsdp/test_fsdp.py::test_step[a5]"


def test_an_incomplete_run_says_so():
    run = with_result(simulated_run(complete=False, errors=("stopped",)), "step", Outcome.NOT_RUN)
    assert summary(run)[-3:-1] == ["Error: stopped", "This run is incomplete: 3 of 21 checks did not finish."]

"""What pytest prints last."""

import dataclasses
from pathlib import Path

from ascend_hil.record.model import Outcome, Stack, Subject
from ascend_hil.report.terminal import summary_lines
from ascend_hil.subjects.packages import MODULES
from tools.sample_runs import STAND_IN, VERL, full_size_run, lab_run, simulated_run, with_result

AROUND_IT = 4  # the section's title, the report's path, and pytest's last line with the empty one before it


def summary(run, folder=None):
    return [" ".join(line.split()) for line in summary_lines(run, folder)]


def test_the_longest_summary_of_a_passing_run_fits_40_lines():
    subjects = tuple(Subject(name, "1.2.3", "/site", "c" * 40, dirty=True) for name in MODULES)
    run = full_size_run(subjects=subjects, model="/models/qwen", stack=Stack("image", True, ("differs",) * 20))
    for number, check in enumerate(run.checks):
        check.message, check.no_longer_reproduces = f"reason {number}", (f"defect-{number}",)
    run = dataclasses.replace(run, checks=run.checks * 2, nodes=run.nodes * 8)
    assert len(summary_lines(run)) + AROUND_IT <= 40


def test_the_table_puts_a_failure_under_its_own_generation():
    lines = summary_lines(with_result(simulated_run(), "handle[a3]", Outcome.FAILED))
    header, row = (next(line for line in lines if word in line) for word in ("a2 (simulated)", "FAILED"))
    assert row.split() == ["ipc", "1/1", "0/1", "1", "FAILED", "1/1"]
    assert header.index("a3") < row.index("FAILED") < header.index("a5")


def test_the_last_line_tells_simulated_from_hardware():
    assert summary(with_result(simulated_run(), "step", Outcome.FAILED))[-1].startswith("The node was simulated")
    assert summary(lab_run("a5"))[-1] == "5 checks ran on hardware; 1 used a mocked node."


def test_known_defects_are_counted_and_a_command_shows_their_workarounds():
    run = with_result(simulated_run(), "step", Outcome.KNOWN_DEFECT, defect="leak")
    assert summary(with_result(run, "long", Outcome.KNOWN_DEFECT, defect="crash"), Path("my run"))[-4:-1] == [
        "The expected failures come from 2 defects; 1 can silently change results.",
        "Worst first: leak, crash",
        "Workarounds: ascend-hil defects --run 'my run'",
    ]


def test_verl_stand_ins_and_defects_that_are_gone_are_named():
    run = simulated_run(subjects=(VERL, STAND_IN))
    lines = summary(with_result(run, "step[a5]", Outcome.PASSED, no_longer_reproduces=("leak",)))
    assert "verl 0.9.1, commit 111111111111 at /src/verl" in lines
    assert "transformers 5.4.0, stand-in for cccccccccccc" in lines
    assert "No longer reproducing: leak (1 check)" in lines


def test_failures_come_last_with_one_entry_for_a_cause_and_what_to_do():
    run = with_result(simulated_run(), "step", Outcome.FAILED, defect="old", message="Move to 0.9.1.\nno IPC")
    lines = summary(with_result(run, "handle", Outcome.FAILED, defect="old", message="Move to 0.9.1.\nwrong path"))
    assert lines[lines.index("Failures:") + 1 : -1] == [
        "failed: suites/ipc/test_ipc.py::test_handle[a2] and 5 more like it, on A2, A3, A5",
        "Move to 0.9.1.",
        "wrong path",
        "Known defect: ascend-hil defects old",
        "Reproduce: pytest 'suites/ipc/test_ipc.py::test_handle[a2]'",
    ]


def test_each_reason_is_given_once_with_a_count():
    assert [line for line in summary(simulated_run()) if "needs more" in line] == [
        "6 skipped: needs more than this node"
    ]


def test_repeats_list_the_unsteady_check_first():
    run = simulated_run()
    twice = dataclasses.replace(run, checks=run.checks + with_result(run, "step[a5]", Outcome.FAILED).checks)
    lines = summary(twice)
    assert lines[lines.index("Repeats:") + 1] == "1/2 passed suites/fsdp/test_fsdp.py::test_step[a5]"
    assert "Repeats: 2/2 passed in 14 checks" in lines


def test_an_incomplete_run_says_so():
    run = with_result(simulated_run(complete=False, errors=("stopped",)), "step", Outcome.NOT_RUN)
    assert summary(run)[-3:-1] == ["Error: stopped", "This run is incomplete: 3 of 21 checks did not finish."]

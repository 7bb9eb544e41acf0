"""`ascend-hil diff`."""

import dataclasses

import pytest

from ascend_hil.cli import main
from ascend_hil.record.model import Measurement, Outcome, Raise
from ascend_hil.report.diff import diff_runs
from ascend_hil.validation import to_json
from tools.sample_runs import VERL, lab_run, saved, simulated_run, with_result

OLD = lab_run("a5")
FAILED = with_result(OLD, "handle", Outcome.FAILED, message="cannot open the handle")


def changes(old, new):
    found = to_json(diff_runs(old, new))
    return {key: [c["text"] for c in value] for key, value in found.items() if value and isinstance(value, list)}


def measuring(value, limit):
    return with_result(OLD, "step", Outcome.PASSED, measurements=(Measurement("log-probability error", value, limit),))


def test_failures_and_fixes():
    assert changes(OLD, OLD) == changes(FAILED, FAILED) == {}
    assert changes(OLD, FAILED) == {"new_failures": ["passed, now failed: cannot open the handle"]}
    assert changes(FAILED, OLD) == {"fixes": ["failed, now passed"]}


def test_failures_that_show_one_defect_read_the_same():
    new = with_result(OLD, "handle", Outcome.FAILED, defect="old", message="Move to 0.9.1.\nwith driver 25.1")
    assert changes(OLD, new) == {"new_failures": ["passed, now failed: Move to 0.9.1."]}


def test_another_error_in_a_failing_check_is_a_new_failure():
    other = with_result(OLD, "handle", Outcome.FAILED, message="stale bytes", raised=Raise("OSError", "a.py:read"))
    assert changes(FAILED, other) == {"new_failures": ["failed, now failed: stale bytes"]}


def test_a_failure_that_is_skipped_or_removed_is_no_fix():
    assert changes(FAILED, with_result(OLD, "handle", Outcome.SKIPPED)) == {"other_outcomes": ["failed, now skipped"]}
    assert changes(FAILED, with_result(OLD, "handle", None)) == {"removed": ["was failed"]}


def test_an_added_check_that_fails_is_also_a_new_failure():
    assert set(changes(with_result(OLD, "handle", None), FAILED)) == {"added", "new_failures"}


def test_one_failure_among_repeats_is_a_failure():
    assert set(changes(OLD, dataclasses.replace(OLD, checks=FAILED.checks + OLD.checks))) == {"new_failures"}


@pytest.mark.parametrize(
    ("value", "limit", "expected"),
    [
        (1e-5, 1e-3, {"limits_loosened": ["log-probability error: 0.0001, now 0.001"]}),
        (1e-5, None, {"limits_loosened": ["log-probability error: 0.0001, now none"]}),
        (1.5e-5, 5e-5, {}),
        (9e-5, 1e-4, {"drifted": ["log-probability error: 1e-05, now 9e-05 (limit 0.0001)"]}),
    ],
)
def test_limits_and_drift(value, limit, expected):
    assert changes(OLD, measuring(value, limit)) == expected


def test_rounding_far_below_the_limit_is_no_drift():
    assert changes(measuring(1e-9, 1e-4), measuring(1e-7, 1e-4)) == {}


def test_a_measurement_that_is_dropped_has_lost_its_limit():
    assert set(changes(OLD, with_result(OLD, "step", Outcome.PASSED, measurements=()))) == {"limits_loosened"}


def test_the_stack():
    node = dataclasses.replace(OLD.nodes[0], cann_version="9.1.0")
    new = dataclasses.replace(OLD, nodes=(node,), subjects=(dataclasses.replace(VERL, commit="f" * 40),))
    expected = ["0.9.1, commit 111111111111, now 0.9.1, commit ffffffffffff", "9.0.0, now 9.1.0"]
    assert changes(OLD, new) == {"stack": expected}


def test_where_the_fake_was_wrong_is_the_same_in_either_order():
    fake = with_result(simulated_run(), "step", Outcome.PASSED, observations={"float64": "kept"})
    real = with_result(FAILED, "step", Outcome.PASSED, observations={"float64": "cast"})
    real = with_result(with_result(real, "names", Outcome.FAILED), "long", Outcome.ERROR)
    expected = [
        "passed on the fake; on hardware, failed: cannot open the handle",
        "float64: kept on the fake; on hardware, cast",
    ]
    assert changes(fake, real)["fake_was_wrong"] == changes(real, fake)["fake_was_wrong"] == expected
    assert changes(fake, real)["removed"] == ["the whole generation"] * 2


def test_the_command_leads_with_the_new_failure_and_ends_with_the_totals(tmp_path, capsys):
    old = with_result(OLD, "step", Outcome.FAILED)
    assert main(["diff", str(saved(old, tmp_path / "old")), str(saved(FAILED, tmp_path / "new"))]) == 0
    first, _, heading, _, check, *_, last = capsys.readouterr().out.splitlines()
    assert (heading, check.strip()) == ("New failures:", "suites/ipc/test_ipc.py::test_handle[a5]")
    assert first == last == "From lab-a5 to lab-a5: new failures (1), fixes (1)"

"""A waiver excuses what it names, until it expires, and nothing else."""

import dataclasses
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from ascend_hil.gate.decide import decide
from ascend_hil.gate.policy_files import load_policy
from ascend_hil.gate.waivers import Waiver
from ascend_hil.record.model import Measurement, Outcome
from tools.sample_runs import ENTRIES, lab_run, simulated_run, with_result

NOW = time.time()
TODAY = datetime.fromtimestamp(NOW, UTC).date()
STEP = "suites/fsdp/test_fsdp.py::test_step"
FAILED = with_result(lab_run("a5"), "step", Outcome.FAILED, message="rank 1: out of\n  memory")
LEAKING = with_result(lab_run("a5"), "step", Outcome.KNOWN_DEFECT, defect="leak")


def waiver(expires=date.max, generations=("a5",), **scope):
    return Waiver("Accepted for this release.", "https://example.org/2", "release-team", expires, generations, **scope)


def outcome(run, *waivers):
    policy = dataclasses.replace(load_policy("release"), generations=("a5",), waiver=waivers)
    decision = decide([run], policy, ENTRIES, NOW)
    return decision.verdict, *(use.state for use in decision.waivers)


@pytest.mark.parametrize("pattern", [f"{STEP}[a5]", STEP, "suites/fsdp/test_fsdp.py", "*test_step*", "suites/*[a5]"])
def test_a_waiver_excuses_the_error_that_it_names(pattern):
    assert outcome(FAILED, waiver(checks=(pattern,), error="out of memory")) == ("pass with waivers", "used")


@pytest.mark.parametrize("pattern", [f"{STEP}[a2]", STEP[:-1], "*test_step", "test_step*", "*[a25]", "*step*step*"])
def test_a_waiver_for_other_checks_matches_nothing(pattern):
    assert outcome(FAILED, waiver(checks=(pattern,), error="out of memory")) == ("fail", "matches nothing")


def test_a_waiver_holds_only_for_its_generations():
    assert outcome(FAILED, waiver(generations=("a2",), checks=(STEP,), error="memory")) == ("fail", "matches nothing")


def test_a_waiver_does_not_hide_a_different_error():
    assert outcome(FAILED, waiver(checks=(STEP,), error="timed out")) == ("fail", "meets a different error")


def test_each_exceeded_limit_needs_its_own_waiver():
    measurements = (Measurement("loss", 2, 1), Measurement("gradient", 3, 1))
    run = with_result(FAILED, "step", Outcome.FAILED, message="loss is 2\ngradient is 3", measurements=measurements)
    loss, gradient = (waiver(checks=(STEP,), error=name) for name in ("loss", "gradient"))
    assert outcome(run, loss) == ("fail", "meets a different error")
    assert outcome(run, loss, gradient) == ("pass with waivers", "used", "used")


def test_a_waiver_holds_through_its_last_day():
    assert outcome(LEAKING, waiver(TODAY, defect="leak")) == ("pass with waivers", "used")
    assert outcome(LEAKING, waiver(TODAY - timedelta(days=1), defect="leak")) == ("fail", "expired")


def test_a_waiver_for_a_defect_excuses_no_other_failure():
    assert outcome(FAILED, waiver(defect="leak")) == ("fail", "matches nothing")


def test_an_unused_waiver_is_reported_and_changes_nothing():
    assert outcome(lab_run("a5"), waiver(defect="leak")) == ("pass", "matches nothing")


def test_a_waiver_for_a_gap_excuses_the_gap_and_no_failure():
    gap = waiver(checks=(STEP,), missing=True)
    assert outcome(with_result(lab_run("a5"), "step", None), gap) == ("pass with waivers", "used")
    assert outcome(FAILED, gap) == ("fail", "matches nothing")


def test_no_waiver_turns_a_simulated_run_into_a_release():
    assert outcome(simulated_run(), waiver(checks=("*",), missing=True))[0] == "too little evidence"

"""A waiver excuses what it names, until it expires, and nothing else."""

import dataclasses
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from ascend_hil.gate.decide import decide
from ascend_hil.gate.policy import Rule, load_policy
from ascend_hil.gate.waivers import Waiver
from ascend_hil.record.model import Measurement, Outcome
from ascend_hil.report.gate_output import headline
from tools.sample_runs import ENTRIES, lab_run, simulated_run, with_result

NOW = time.time()
TODAY = datetime.fromtimestamp(NOW, UTC).date()
STEP = "suites/fsdp/test_fsdp.py::test_step"
FAILED = with_result(lab_run("a5"), "step", Outcome.FAILED, message="rank 1: out of\n  memory")
LEAKING = with_result(lab_run("a5"), "step", Outcome.KNOWN_DEFECT, defect="leak")


def waiver(expires=date.max, generations=("a5",), **scope):
    return Waiver("Accepted for this release.", "https://example.org/2", "release-team", expires, generations, **scope)


def judged(run, *waivers, **rules):
    policy = dataclasses.replace(load_policy("release"), generations=("a5",), waiver=waivers, **rules)
    return decide([run], policy, ENTRIES, NOW)


def outcome(run, *waivers):
    decision = judged(run, *waivers)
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


def concerns(decision):
    return [[concern.key for concern in use.concerns] for use in decision.waivers]


EVERY_FILE = sorted({entry.id.partition("::")[0] for entry in ENTRIES})


@pytest.mark.parametrize(
    "checks",
    [["*"], ["***"], ["suites/*"], ["*::*"], ["*[a5]"], ["s*t*"], ["x", "*test_*"], EVERY_FILE, EVERY_FILE[:-1]],
)
@pytest.mark.parametrize("scope", [{"missing": True}, {"error": "out of memory"}], ids=["missing", "error"])
def test_a_waiver_for_most_checks_is_called_out_and_a_policy_can_refuse_it(checks, scope):
    run = FAILED if "error" in scope else with_result(FAILED, "step", None)
    broad = waiver(TODAY, checks=tuple(checks), **scope)
    shown, refused = judged(run, broad), judged(run, broad, broad_waiver=Rule.REFUSE)
    assert headline(shown) == "Policy release for A5: pass with waivers; note 1 broad waiver"
    assert (refused.verdict.is_yes, refused.waivers[0].state) == (False, "refused by the policy")


def test_a_broad_waiver_cannot_be_split_into_narrow_ones():
    parts = [waiver(TODAY, checks=(file,), missing=True) for file in EVERY_FILE if "cluster" not in file]
    assert concerns(judged(FAILED, *parts)) == [["broad_waiver"]] * len(parts)


def test_a_narrow_waiver_is_not_refused_with_a_broad_one():
    waivers = [waiver(TODAY, checks=(pattern,), missing=True) for pattern in ("*", STEP)]
    decision = judged(with_result(FAILED, "step", None), *waivers, broad_waiver=Rule.REFUSE)
    assert (decision.verdict, concerns(decision)) == ("pass with waivers", [["broad_waiver"], []])


@pytest.mark.parametrize(
    ("error", "broad"),
    [("e", True), (":", True), ("Error", True), ("the  limit", True), ("OOM", False), ("超时", False)],
)
def test_an_error_text_that_any_failure_has_is_broad(error, broad):
    assert concerns(judged(FAILED, waiver(TODAY, checks=(STEP,), error=error))) == [["broad_waiver"] * broad]


def test_a_waiver_for_one_defect_is_not_broad():
    assert concerns(judged(LEAKING, waiver(TODAY, defect="leak", checks=("*",)))) == [[]]


def test_a_waiver_for_years_is_called_out_and_a_policy_can_refuse_it():
    year, longer = (waiver(TODAY + timedelta(days=days), defect="leak") for days in (366, 367))
    assert headline(judged(LEAKING, year, long_waiver=Rule.REFUSE)).endswith(": pass with waivers")
    assert headline(judged(LEAKING, longer)).endswith(": pass with waivers; note 1 long-lasting waiver")
    assert headline(judged(LEAKING, longer, long_waiver=Rule.REFUSE)).endswith(
        "fail; note 1 long-lasting waiver refused"
    )
    assert judged(LEAKING, year, long_waiver=Rule.REFUSE, max_waiver_days=90).verdict == "fail"

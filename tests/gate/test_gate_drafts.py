"""Drafted waivers, once signed, excuse what the runs showed and nothing else."""

import dataclasses
import time
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.errors import Cause, Excuse, HilError
from ascend_hil.gate.decide import decide
from ascend_hil.gate.drafts import draft_waivers, format_drafts
from ascend_hil.gate.policy import Rule, load_policy
from ascend_hil.gate.waivers import Waiver
from ascend_hil.integrity.findings import Finding, MismatchKind, WeightsDiffer
from ascend_hil.plugin.outcomes import raise_of
from ascend_hil.record.model import DeviceResult, Measurement, Outcome, Place, Raise
from tools.sample_runs import ENTRIES, lab_run, simulated_run, with_result

NOW = time.time()
POLICY = dataclasses.replace(load_policy("release"), generations=("a5",))
SOUND = lab_run("a5")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("drafts") / "waivers.toml"


def signed(file, run, policy=POLICY, **earlier):
    """The policy with the drafts, after a round trip through their file."""
    text = format_drafts(draft_waivers([run], policy, ENTRIES, NOW, **earlier)[0])
    file.write_text(text.replace('\nowner = ""\nreason = ""', '\nowner = "a team"\nreason = "why"'), encoding="utf-8")
    return dataclasses.replace(policy, waiver=policy.waiver + load_policy("release", [file]).waiver)


def verdict(run, policy, **earlier):
    return decide([run], policy, ENTRIES, NOW, **earlier).verdict


def measured(value, **changes):
    return with_result(SOUND, "step", Outcome.FAILED, measurements=(Measurement("loss", value, 1e-4),), **changes)


AWKWARD = st.text(st.sampled_from([*"ab \n\t\r\"'\\#*[]=\x00\x7f\x85\xa0\u2028\ud800错😀"]) | st.just("x"), max_size=12)
RESULTS = st.one_of(
    st.builds(dict, outcome=st.sampled_from([None, Outcome.SKIPPED, Outcome.NOT_RUN]), message=AWKWARD),
    st.builds(dict, outcome=st.just(Outcome.KNOWN_DEFECT), defect=st.sampled_from(["leak", "unlisted"])),
    st.builds(
        dict,
        outcome=st.sampled_from([Outcome.FAILED, Outcome.CRASHED]),
        message=st.builds("{}\x1b[31mno memory{}".format, AWKWARD, AWKWARD),
    ),
    st.builds(
        dict,
        outcome=st.just(Outcome.FAILED),
        measurements=st.tuples(
            st.builds(Measurement, st.just("loss"), st.none() | st.floats(2e-4, 1.79e308), st.just(1e-4))
        ),
    ),
)


@settings(max_examples=120)
@given(st.dictionaries(st.sampled_from(["handle", "memory", "step", "long", "slime"]), RESULTS, min_size=1))
def test_signed_drafts_are_enough_and_each_is_needed(file, results):
    run = SOUND
    for name, result in results.items():
        run = with_result(run, f"::test_{name}", **result)
    policy = signed(file, run)
    decision = decide([run], policy, ENTRIES, NOW)
    assert decision.verdict == "pass with waivers"
    assert all(use.excused for use in decision.waivers)
    assert verdict(with_result(run, "names", Outcome.FAILED, message="no memory"), policy) == "fail"
    assert verdict(with_result(run, "names", None), policy) == "too little evidence"


@pytest.mark.parametrize("filled", ["", "owner", "reason"])
def test_a_draft_needs_both_owner_and_reason(file, filled):
    text = format_drafts(draft_waivers([measured(0.5)], POLICY, ENTRIES, NOW)[0])
    file.write_text(text.replace(f'\n{filled} = ""', f'\n{filled} = "filled"'))
    with pytest.raises(HilError, match="1 unfilled draft"):
        load_policy("release", [file])


def test_a_draft_excuses_no_larger_error_and_no_other_one(file):
    policy = signed(file, measured(0.01234))
    assert [(waiver.error, waiver.up_to) for waiver in policy.waiver] == [("loss is", 0.013)]
    assert verdict(measured(0.014), policy) == verdict(measured(None), policy) == "fail"
    assert verdict(with_result(SOUND, "step", Outcome.FAILED, message="no memory"), policy) == "fail"


def test_a_draft_covers_an_error_that_grew(file):
    before, now = measured(0.01), measured(0.5)
    assert verdict(now, signed(file, now, previous=[before]), previous=[before]) == "pass with waivers"


def test_a_draft_quotes_the_line_that_names_the_failure(file):
    run = with_result(SOUND, "step", Outcome.FAILED, message="AssertionError:\n  rank 1: out of memory\nmore")
    assert [waiver.error for waiver in signed(file, run).waiver] == ["rank 1: out of memory"]


def test_the_drafts_cover_an_area_that_a_waived_gap_leaves_unjudged(file):
    too_old = Excuse(Cause.RELEASE_TOO_OLD, "verl", "a feature", "9.0")
    run = with_result(with_result(SOUND, "step", None), "long", Outcome.NOT_APPLICABLE, excuse=too_old)
    assert verdict(run, signed(file, run)) == "pass with waivers"


def test_only_what_is_lacking_is_drafted(file):
    policy = signed(file, measured(0.5))
    drafts, _ = draft_waivers([with_result(measured(0.5), "handle", None)], policy, ENTRIES, NOW)
    assert [draft.waiver.checks for draft in drafts] == [("suites/ipc/test_ipc.py::test_handle",)]


def test_drafts_keep_to_a_strict_policy(file):
    strict = dataclasses.replace(POLICY, long_waiver=Rule.REFUSE, broad_waiver=Rule.REFUSE, max_waiver_days=7)
    [waiver] = signed(file, measured(0.5), strict).waiver
    assert waiver.expires == datetime.fromtimestamp(NOW, UTC).date() + timedelta(days=7)
    drafts, once_signed = draft_waivers([dataclasses.replace(SOUND, checks=SOUND.checks[:1])], strict, ENTRIES, NOW)
    assert (drafts, once_signed.verdict) == ([], "too little evidence")


def test_nothing_is_drafted_for_a_simulated_release():
    drafts, once_signed = draft_waivers([simulated_run()], POLICY, ENTRIES, NOW)
    assert (drafts, once_signed.verdict) == ([], "too little evidence")


def lost(names, outcome=Outcome.FAILED, **changes):
    error = WeightsDiffer([Finding(f"layers.{name}", MismatchKind.MISSING) for name in names])
    return with_result(SOUND, "step", outcome, message=str(error), raised=raise_of(error), **changes)


def over(*measurements, name="step", run=SOUND, outcome=Outcome.FAILED, **changes):
    return with_result(run, name, outcome, measurements=measurements, **changes)


def error(value, name="loss", **more):
    return Measurement(name, value, 1e-4, **more)


def raising(message, kind="KeyError", outcome=Outcome.FAILED):
    return with_result(SOUND, "step", outcome, message=message, raised=Raise(kind, "verl/a.py:step"))


def bad_devices(*ids):
    devices = tuple(DeviceResult(each, problem="it does not open") for each in ids)
    return with_result(SOUND, "step", Outcome.FAILED, message="device 5 is bad", devices=devices)


LEAK = {"outcome": Outcome.KNOWN_DEFECT, "defect": "leak"}
LARGE_ELSEWHERE = over(error(0.5), name="long")
DRAFTED_AND_LATER = {
    "more bad weights": (lost(range(2)), lost(range(142))),
    "other bad weights": (lost([0, 1]), lost([0, 2])),
    "many other bad weights": (lost(range(100)), lost(range(1, 101))),
    "more bad weights of a known defect": (lost(range(2), **LEAK), lost(range(142), **LEAK)),
    "more bad devices": (bad_devices(5), bad_devices(5, 6, 7)),
    "a longer name": (raising("no lm"), raising("no lm_head")),
    "a longer number": (raising("the count is 2"), raising("the count is 2.5")),
    "another exception": (raising("no memory"), raising("no memory", "OSError")),
    "a crash": (raising("no memory"), raising("no memory", outcome=Outcome.CRASHED)),
    "another measurement": (over(error(0.5)), over(error(0.5, "value loss"))),
    "another tensor": (over(error(0.5, place=Place("norm"))), over(error(0.5, place=Place("lm_head")))),
    "more tokens": (over(error(0.5, series=(0.5, 0, 0))), over(error(0.5, series=(0.5, 0.5, 0.4)))),
    "the size of another check": (over(error(0.01), run=LARGE_ELSEWHERE), over(error(0.5), run=LARGE_ELSEWHERE)),
    "the size of another measurement": (
        over(error(0.01), error(None, "gradient"), **LEAK),
        over(error(9), error(None, "gradient"), **LEAK),
    ),
    "the defect in another check": (over(error(0.5), **LEAK), over(error(0.5), name="long", **LEAK)),
}


@pytest.mark.parametrize("case", DRAFTED_AND_LATER)
def test_a_draft_excuses_no_larger_or_different_failure(file, case):
    drafted, later = DRAFTED_AND_LATER[case]
    policy = signed(file, drafted)
    assert (verdict(drafted, policy), verdict(later, policy)) == ("pass with waivers", "fail")


def test_a_draft_excuses_the_same_failure_when_it_is_smaller(file):
    assert verdict(lost([1], **LEAK), signed(file, lost([0, 1], **LEAK))) == "pass with waivers"
    assert verdict(measured(0.1), signed(file, measured(0.5))) == "pass with waivers"


@pytest.mark.parametrize(("number", "expected"), [(2, "pass with waivers"), (12, "fail"), (142, "fail")])
def test_a_stored_draft_without_seen_quotes_a_whole_number(number, expected):
    stored = Waiver("reason", "link", "owner", date.max, ("a5",), ("*step*",), error="2 bad weights (missing)")
    assert verdict(lost(range(number)), dataclasses.replace(POLICY, waiver=(stored,))) == expected


def test_a_draft_outlives_a_move_of_our_own_code_and_not_of_the_subjects(file):
    def raised_in(origin, message="no memory"):
        return with_result(SOUND, "step", Outcome.FAILED, message=message, raised=Raise("KeyError", origin))

    policy = signed(file, raised_in("suites/training/compare.py:same"))
    assert verdict(raised_in("ascend_hil/training/compare.py:_same"), policy) == "pass with waivers"
    assert verdict(raised_in("ascend_hil/training/compare.py:_same", "no memory left"), policy) == "fail"
    assert verdict(raised_in("verl/a.py:step"), policy) == "fail"
    assert verdict(raised_in("verl/b.py:step"), signed(file, raised_in("verl/a.py:step"))) == "fail"

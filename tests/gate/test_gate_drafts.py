"""Drafted waivers, once signed, excuse what the runs showed and nothing else."""

import dataclasses
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.errors import Cause, Excuse, HilError
from ascend_hil.gate.decide import decide
from ascend_hil.gate.drafts import draft_waivers, format_drafts
from ascend_hil.gate.policy import Rule
from ascend_hil.gate.policy_files import load_policy
from ascend_hil.record.model import Measurement, Outcome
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


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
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

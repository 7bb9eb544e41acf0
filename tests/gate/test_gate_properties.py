"""Whatever the runs and the policy, less or worse evidence never gives a better verdict."""

import dataclasses
import itertools
import time
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.errors import Cause, Excuse, HilError
from ascend_hil.gate.consistency import remaining
from ascend_hil.gate.decide import decide
from ascend_hil.gate.policy import Rule, load_policy
from ascend_hil.gate.waivers import Waiver
from ascend_hil.record.model import FAILURES, NOT_JUDGED, Outcome
from tools.sample_runs import ENTRIES, STAND_IN, VERL, lab_run, simulated_run, with_checks, with_result

NOW = time.time()
A5 = [entry for entry in ENTRIES if entry.generation == "a5"]
BUILT_IN = [dataclasses.replace(load_policy(name), generations=("a5",)) for name in ("ci", "release")]
SCOPES = [{"defect": "leak"}, {"checks": ("*",), "error": "known"}, {"checks": ("*fsdp*",), "missing": True}]
WAIVERS = [Waiver("reason", "link", "owner", date.max, ("a5",), **scope) for scope in SCOPES]
AGAINST = FAILURES | {Outcome.KNOWN_DEFECT}
EXCUSES = [
    Excuse(cause, subject, "a feature", since)
    for cause in Cause
    for subject, since in (("verl", "0.8.0"), ("verl", "9.0"), ("slime", None), ("transformers", None))
]
seeded = settings(max_examples=200)
RESULTS = st.builds(
    dict,
    outcome=st.sampled_from(Outcome),
    message=st.sampled_from(["known", "new"]),
    defect=st.sampled_from(["leak", "crash", None]),
    excuse=st.sampled_from(EXCUSES),
)


def run_of(sound, results, days, **changes):
    checks = [dataclasses.replace(check, **results.get(index, {})) for index, check in enumerate(sound.checks)]
    return dataclasses.replace(sound, checks=checks, started=NOW - 86400 * days, **changes)


def policies(waivers=WAIVERS):
    chosen = st.lists(st.sampled_from(waivers), unique=True).map(tuple)
    rule = st.sampled_from(Rule)
    return st.builds(dataclasses.replace, st.sampled_from(BUILT_IN), pass_after_failure=rule, waiver=chosen)


# Mostly sound, or no verdict would ever be a pass.
runs = st.builds(
    run_of,
    st.sampled_from([simulated_run(A5), lab_run("a5")]),
    st.dictionaries(st.integers(0, len(A5) - 1), RESULTS, max_size=2),
    days=st.sampled_from([1, 2, 3, 4, 30]),
    subjects=st.sampled_from([(VERL,), (VERL,), (VERL, STAND_IN)]),
    complete=st.sampled_from([True, True, True, False]),
)
evidence = st.lists(runs, min_size=1, max_size=3)


def verdict(given_runs, policy, base=None):
    return decide(given_runs, policy, ENTRIES, NOW, base).verdict


def each_edit(given_runs, edit):
    """The runs, once for each result that `edit` turns into something else."""
    for number, run in enumerate(given_runs):
        for index, check in enumerate(run.checks):
            if (edited := edit(check)) != [check]:
                changed = with_checks(run, [*run.checks[:index], *edited, *run.checks[index + 1 :]])
                yield [*given_runs[:number], changed, *given_runs[number + 1 :]]


def assert_no_pass_improves_by_becoming(result, given_runs, policy, base=None):
    def spoil(check):
        return [dataclasses.replace(check, **result) if check.outcome == "passed" else check]

    before = verdict(given_runs, policy, base)
    assert all(verdict(edited, policy, base).rank <= before.rank for edited in each_edit(given_runs, spoil))


@seeded
@given(evidence, policies(), st.sampled_from(sorted(FAILURES)), st.sampled_from(["known", "new"]))
def test_turning_a_pass_into_a_failure_never_improves_the_verdict(given_runs, policy, failure, message):
    assert_no_pass_improves_by_becoming({"outcome": failure, "message": message}, given_runs, policy)


@settings(max_examples=300)
@given(evidence, policies(), st.none() | runs, st.sampled_from(sorted(NOT_JUDGED)), st.sampled_from(EXCUSES))
def test_turning_a_pass_into_any_excuse_never_improves_the_verdict(given_runs, policy, base, outcome, excuse):
    assert_no_pass_improves_by_becoming({"outcome": outcome, "excuse": excuse}, given_runs, policy, base)


@pytest.mark.parametrize("policy", BUILT_IN, ids=lambda policy: policy.name)
def test_no_excuse_lets_a_whole_area_go_unjudged(policy):
    run = lab_run("a5", subjects=(VERL, STAND_IN)[: 1 if policy.hardware else 2])
    assert verdict([run], policy).is_yes
    for outcome, excuse in itertools.product(NOT_JUDGED, EXCUSES):
        excused = with_result(run, "fsdp", outcome, excuse=excuse)
        assert not verdict([excused], policy).is_yes
        assert not verdict([excused], policy, base=excused).is_yes


@seeded
@given(evidence, policies())
def test_removing_a_result_that_is_no_failure_never_improves_the_verdict(given_runs, policy):
    before = verdict(given_runs, policy)
    for edited in each_edit(given_runs, lambda check: [check] if check.outcome in AGAINST else []):
        assert verdict(edited, policy).rank <= before.rank


@seeded
@given(evidence, policies())
def test_removing_a_run_without_failures_never_improves_the_verdict(given_runs, policy):
    before = verdict(given_runs, policy)
    for number, run in enumerate(given_runs):
        if not any(check.outcome in AGAINST for check in run.checks):
            assert verdict([*given_runs[:number], *given_runs[number + 1 :]], policy).rank <= before.rank


@seeded
@given(runs, policies(WAIVERS[:2]))
def test_removing_any_required_result_even_a_failure_stops_a_run_from_shipping(run, policy):
    required = {entry.id for entry in ENTRIES if policy.requires(entry)}
    for edited in each_edit([run], lambda check: [] if check.id in required else [check]):
        assert not verdict(edited, policy).is_yes


@seeded
@given(evidence, policies())
def test_the_order_of_runs_on_the_command_line_does_not_matter(given_runs, policy):
    assert verdict(given_runs, policy) == verdict(given_runs[::-1], policy)


@settings(max_examples=60)
@given(evidence, runs, policies())
def test_a_review_never_ships_and_never_improves_the_verdict_of_other_runs(given_runs, run, policy):
    review = dataclasses.replace(run, review_of="b" * 40)
    assert not verdict([review], policy).is_yes
    assert not verdict([review], policy, base=review).is_yes
    assert verdict([*given_runs, review], policy).rank <= verdict(given_runs, policy).rank
    with pytest.raises(HilError, match="is a review"):
        verdict(given_runs, policy, base=review)


@seeded
@given(evidence, policies(), st.sampled_from(["broad_waiver", "long_waiver"]))
def test_refusing_a_kind_of_waiver_is_the_same_as_deleting_those_that_are_called_out(given_runs, policy, key):
    uses = decide(given_runs, policy, ENTRIES, NOW).waivers
    kept = tuple(use.waiver for use in uses if all(concern.key != key for concern in use.concerns))
    refusing, without = dataclasses.replace(policy, **{key: Rule.REFUSE}), dataclasses.replace(policy, waiver=kept)
    assert verdict(given_runs, refusing) == verdict(given_runs, without)


@seeded
@given(st.sampled_from(BUILT_IN), st.integers(0, len(A5)), st.booleans())
def test_a_run_that_stops_anywhere_passes_together_with_its_completion(policy, stop, killed):
    whole = with_result(lab_run("a5"), "collective", Outcome.PASSED)
    unfinished = [dataclasses.replace(check, outcome=Outcome.NOT_RUN) for check in whole.checks[stop:]]
    first = with_checks(dataclasses.replace(whole, complete=not killed), whole.checks[:stop] + unfinished * killed)
    if first.checks:
        left = remaining([first], whole.checks, only_planned=killed)
        second = with_checks(whole, [check for check in whole.checks if check.id in left])
        assert verdict([first, second] if left else [first], policy) == "pass"
        repeated = left & {check.id for check in whole.checks[:stop]}
        assert len(repeated) == (killed and not unfinished)  # one, only to have a run that ended normally

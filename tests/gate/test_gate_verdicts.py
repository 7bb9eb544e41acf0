"""What the two built-in policies make of runs."""

import dataclasses
import time

import pytest

from ascend_hil.errors import absent
from ascend_hil.gate.decide import decide
from ascend_hil.gate.policy import Rule, load_policy
from ascend_hil.record.model import FAILURES, Measurement, Needs, Outcome, Stack, Subject
from tools.sample_runs import ENTRIES, STAND_IN, VERL, lab_run, node, simulated_run, with_result

CI, RELEASE = load_policy("ci"), load_policy("release")
A5_RELEASE = dataclasses.replace(RELEASE, generations=("a5",))
PASS, FAIL, LITTLE = "pass", "fail", "too little evidence"
DAY = 86400


def decision(policy, *runs, **options):
    return decide(runs, policy, ENTRIES, time.time(), **options)


def verdicts(policy, *runs, **options):
    return [own.verdict for own in decision(policy, *runs, **options).generations]


def kinds(policy, *runs, **options):
    return {finding.kind for own in decision(policy, *runs, **options).generations for finding in own.findings}


def later(run):
    return dataclasses.replace(run, id=f"{run.id}-later", started=run.started + 600)


def test_a_simulated_run_passes_ci_and_is_no_evidence_for_a_release():
    assert verdicts(CI, simulated_run()) == [PASS] * 3
    assert verdicts(RELEASE, simulated_run()) == [LITTLE] * 3
    assert kinds(RELEASE, simulated_run()) == {"simulated"}


def test_three_lab_runs_pass_release_with_their_mocked_cases_counted_apart():
    result = decision(RELEASE, lab_run("a2"), lab_run("a3"), lab_run("a5"))
    assert [(own.verdict, own.required, own.passed, own.passed_on_hardware) for own in result.generations] == [
        (PASS, 6, 6, 5)
    ] * 3


def test_a_generation_without_a_run_has_too_little_evidence():
    assert verdicts(RELEASE, lab_run("a2"), lab_run("a5")) == [PASS, LITTLE, PASS]
    assert verdicts(CI, with_result(simulated_run(), "[a3]", None)) == [PASS, LITTLE, PASS]


@pytest.mark.parametrize("outcome", sorted(FAILURES))
def test_a_failure_fails_its_own_generation_only(outcome):
    assert verdicts(CI, with_result(simulated_run(), "step[a3]", outcome)) == [PASS, FAIL, PASS]


def test_a_failure_counts_even_where_the_check_is_not_required():
    assert verdicts(CI, with_result(simulated_run(), "long[a3]", Outcome.FAILED)) == [PASS, FAIL, PASS]


@pytest.mark.parametrize("outcome", [None, Outcome.SKIPPED, Outcome.NOT_RUN, Outcome.INTERRUPTED, Outcome.NOT_COVERED])
def test_what_was_not_judged_has_not_passed(outcome):
    assert verdicts(CI, with_result(simulated_run(), "step[a3]", outcome)) == [PASS, LITTLE, PASS]


@pytest.mark.parametrize("flaw", [{"complete": False}, {"errors": ("cannot collect test_new.py",)}])
def test_a_flawed_run_does_not_pass_alone_even_if_every_check_did(flaw):
    assert verdicts(CI, simulated_run(**flaw)) == [LITTLE] * 3


def test_an_interrupted_run_merges_with_a_run_of_the_rest():
    first = with_result(lab_run("a5", complete=False), "step", Outcome.INTERRUPTED)
    rest = later(lab_run("a5", checks=[check for check in lab_run("a5").checks if "step" in check.id]))
    assert verdicts(A5_RELEASE, first) == verdicts(A5_RELEASE, rest) == [LITTLE]
    assert verdicts(A5_RELEASE, first, rest) == [PASS]
    assert kinds(A5_RELEASE, first, rest) == {"incomplete run", "interrupted"}


def test_a_later_pass_erases_a_failure_only_if_the_policy_allows_and_stays_visible():
    failed, passed = with_result(lab_run("a5"), "step", Outcome.FAILED), later(lab_run("a5"))
    lenient = dataclasses.replace(A5_RELEASE, pass_after_failure=Rule.SHOW)
    assert verdicts(A5_RELEASE, passed, failed) == [FAIL]
    assert verdicts(lenient, passed, failed) == [PASS]
    assert kinds(lenient, passed, failed) == {"failed, then passed"}
    assert verdicts(lenient, passed, later(later(failed))) == [FAIL]


def test_a_simulated_pass_never_erases_a_failure_on_hardware():
    lenient = dataclasses.replace(CI, pass_after_failure=Rule.SHOW)
    assert verdicts(lenient, with_result(lab_run("a5"), "step", Outcome.FAILED), later(simulated_run()))[2] == FAIL


def test_the_generation_comes_from_the_probed_chip():
    relabelled = dataclasses.replace(node("a2", simulated=False), generation="a5")
    for nodes in [(), (node("a2", simulated=False),), (relabelled,)]:
        assert verdicts(A5_RELEASE, lab_run("a5", nodes=nodes)) == [LITTLE]


def test_hardware_takes_both_a_real_node_and_a_check_that_ran_on_it():
    assert verdicts(A5_RELEASE, lab_run("a5", nodes=(node("a5"),))) == [LITTLE]
    off_device = with_result(lab_run("a5"), "handle", Outcome.PASSED, hardware=False, needs=ENTRIES[0].needs)
    assert verdicts(A5_RELEASE, off_device) == [LITTLE]


def test_a_simulated_run_does_not_fill_a_gap_in_a_lab_run():
    assert verdicts(A5_RELEASE, with_result(lab_run("a5"), "step", None), simulated_run()) == [LITTLE]


def test_release_asks_for_a_cluster_only_if_told_to():
    assert verdicts(dataclasses.replace(A5_RELEASE, cluster=True), lab_run("a5")) == [LITTLE]


def test_a_policy_leaves_out_checks_that_need_more_devices():
    small = with_result(lab_run("a5"), "long", Outcome.SKIPPED)
    assert verdicts(A5_RELEASE, small) == [LITTLE]
    assert verdicts(dataclasses.replace(A5_RELEASE, devices=2), small) == [PASS]


def test_a_policy_that_selects_nothing_passes_nothing():
    assert verdicts(dataclasses.replace(CI, areas=("megatron",)), simulated_run()) == [LITTLE] * 3


@pytest.mark.parametrize(("days_ago", "verdict"), [(13.9, PASS), (14.1, LITTLE), (-0.4, PASS), (-2, LITTLE)])
def test_a_run_counts_only_within_its_age(days_ago, verdict):
    assert verdicts(A5_RELEASE, lab_run("a5", started=time.time() - days_ago * DAY)) == [verdict]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda run: dataclasses.replace(run, subjects=(dataclasses.replace(VERL, dirty=True),)), "dirty checkout"),
        (lambda run: dataclasses.replace(run, suite_dirty=True), "dirty checkout"),
        (lambda run: dataclasses.replace(run, subjects=(VERL, STAND_IN)), "stand-in"),
        (lambda run: with_result(run, "slime", Outcome.NOT_COVERED, excuse=absent("slime")), "not covered"),
    ],
)
def test_ci_shows_what_release_refuses(change, kind):
    assert (verdicts(CI, change(simulated_run())), kinds(CI, change(simulated_run()))) == ([PASS] * 3, {kind})
    assert (verdicts(A5_RELEASE, change(lab_run("a5"))), kinds(A5_RELEASE, change(lab_run("a5")))) == ([LITTLE], {kind})


def test_release_shows_a_checkout_whose_state_is_unknown():
    run = lab_run("a5", subjects=(dataclasses.replace(VERL, dirty=None),))
    assert (verdicts(A5_RELEASE, run), kinds(A5_RELEASE, run)) == ([PASS], {"unverified checkout"})


@pytest.mark.parametrize("arguments", [("--setup-plan",), ("-q", "--setuponly"), ("-o", "addopts=--setup-only")])
def test_a_run_that_called_no_check_is_set_aside(arguments):
    run = simulated_run(arguments=arguments)
    assert (verdicts(CI, run), kinds(CI, run)) == ([LITTLE] * 3, {"no check was called"})


def test_a_check_that_uses_no_device_counts_from_a_lab_node():
    entries = [dataclasses.replace(e, needs=Needs(devices=0)) if "handle" in e.id else e for e in ENTRIES]
    run = with_result(lab_run("a5"), "handle", Outcome.PASSED, hardware=False)
    (own,) = decide([run], A5_RELEASE, entries, time.time()).generations
    assert (own.verdict, own.passed_on_hardware) == (PASS, 4)


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ({"commit": None, "digest": "a"}, {"commit": None, "digest": "b"}, LITTLE),
        ({"commit": None, "digest": "a"}, {"commit": None, "digest": "a"}, PASS),
        ({"dirty": True, "digest": "a"}, {"dirty": True, "digest": "b"}, LITTLE),
        ({"dirty": True, "digest": "a"}, {}, LITTLE),
        ({"dirty": None, "digest": "a"}, {}, PASS),
        ({"commit": None, "version": "0.10.0.dev"}, {"commit": None, "version": "0.10.0.dev"}, LITTLE),
        ({"commit": None}, {"commit": None}, PASS),
    ],
)
def test_runs_of_different_code_with_one_version_do_not_merge(first, second, verdict):
    runs = [simulated_run(subjects=(dataclasses.replace(VERL, **changes),)) for changes in (first, second)]
    halves = with_result(runs[0], "step", None), with_result(runs[1], "handle", None)
    assert verdicts(CI, *halves) == [verdict] * 3


@pytest.mark.parametrize(
    ("stack", "verdict"),
    [
        (Stack("pinned", False), PASS),
        (Stack("pinned", True, ("torch",)), LITTLE),
        (Stack("x", True), LITTLE),
        (None, LITTLE),
    ],
)
def test_a_named_stack_must_match_without_differences(stack, verdict):
    assert verdicts(dataclasses.replace(A5_RELEASE, stack="pinned"), lab_run("a5", stack=stack)) == [verdict]


def test_the_candidate_must_be_one_commit_while_images_may_differ_by_generation():
    def labs(subject):
        usual = (VERL, Subject("torch", "2.9.0", "/site"))
        changed = tuple(subject if subject.name == old.name else old for old in usual)
        return lab_run("a2", subjects=usual), lab_run("a3", subjects=usual), lab_run("a5", subjects=changed)

    assert verdicts(RELEASE, *labs(dataclasses.replace(VERL, commit="f" * 40))) == [LITTLE] * 3
    other_torch = labs(Subject("torch", "2.10.0", "/site"))
    assert verdicts(RELEASE, *other_torch) == [PASS] * 3
    also_on_a5 = lab_run("a5", subjects=other_torch[0].subjects)
    assert verdicts(RELEASE, *other_torch, also_on_a5) == [PASS, PASS, LITTLE]


@pytest.mark.parametrize(("limit", "against_previous"), [(1e-2, LITTLE), (None, LITTLE), (5e-5, PASS)])
def test_a_changed_limit_is_refused(limit, against_previous):
    measurement = Measurement("log-probability error", 1e-5, limit)
    changed = with_result(lab_run("a5"), "step", Outcome.PASSED, measurements=(measurement,))
    assert kinds(A5_RELEASE, lab_run("a5"), changed) == {"changed limit"}
    assert verdicts(A5_RELEASE, lab_run("a5"), changed) == [LITTLE]
    assert verdicts(A5_RELEASE, changed, previous=[lab_run("a5")]) == [against_previous]


@pytest.mark.parametrize("value", [2.0, None])
@pytest.mark.parametrize("outcome", [Outcome.PASSED, Outcome.NOT_APPLICABLE])
def test_a_value_over_its_limit_is_a_failure_whatever_the_outcome(value, outcome):
    run = with_result(simulated_run(), "step[a2]", outcome, measurements=(Measurement("loss", value, 1.0),))
    assert verdicts(CI, run) == [FAIL, PASS, PASS]


@pytest.mark.parametrize(
    ("defect", "ci", "release"), [("crash", PASS, PASS), ("leak", PASS, FAIL), ("not-in-the-record", FAIL, FAIL)]
)
def test_an_open_defect_blocks_a_release_only_if_it_is_silent(defect, ci, release):
    assert verdicts(CI, with_result(simulated_run(), "step", Outcome.KNOWN_DEFECT, defect=defect)) == [ci] * 3
    assert verdicts(A5_RELEASE, with_result(lab_run("a5"), "step", Outcome.KNOWN_DEFECT, defect=defect)) == [release]

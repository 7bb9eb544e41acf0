"""`--base` and `--previous`: an earlier failure excuses only the same failure, at the same size."""

import dataclasses
import time
from datetime import date

import pytest

from ascend_hil.errors import Cause, Excuse
from ascend_hil.gate.decide import decide
from ascend_hil.gate.policy import load_policy
from ascend_hil.gate.waivers import Waiver
from ascend_hil.integrity.findings import Finding, MismatchKind, WeightsDiffer
from ascend_hil.plugin.outcomes import raise_of
from ascend_hil.record.compare import effect_of
from ascend_hil.record.model import Check, Fault, Measurement, Outcome, Place, Raise
from ascend_hil.record.question import Effect
from ascend_hil.record.store import format_run, parse_run
from ascend_hil.report.diff import diff_runs
from tools.sample_runs import ENTRIES, lab_run, simulated_run, with_result

CI = load_policy("ci")
PASS, WAIVED, FAIL, LITTLE = "pass", "pass with waivers", "fail", "too little evidence"
CLEAN = simulated_run()
KEY_ERROR = Raise("KeyError", "verl/engine.py:step")


def verdict(run, *waivers, **options):
    return decide([run], dataclasses.replace(CI, waiver=waivers), ENTRIES, time.time(), **options).verdict


def error(value, name="gradients", tensor="norm", series=()):
    return Measurement(name, value, 0.0002, series=series, place=Place(tensor))


def failing(*measurements, defect=None, run=CLEAN, **changes):
    outcome = Outcome.KNOWN_DEFECT if defect else Outcome.FAILED
    return with_result(run, "step[a5]", outcome, measurements=measurements, defect=defect, **changes)


def waiver(**scope):
    return Waiver("reason", "link", "owner", date.max, ("a5",), ("*step*",), **scope)


@pytest.mark.parametrize("defect", [None, "leak"])
@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ([error(0.31)], [error(0.32)], PASS),
        ([error(0.31), error(1, "loss")], [error(0.1)], PASS),
        ([error(0.00021)], [error(900)], FAIL),
        ([error(0.31)], [error(None)], FAIL),
        ([error(0.31)], [error(0.31, tensor="lm_head")], FAIL),
        ([error(0.31)], [error(0.31), error(0.01, "loss")], FAIL),
        ([error(0.31, series=(0.31, 0))], [error(0.31, series=(0.31, 0.0001))], PASS),
        ([error(0.31, series=(0.31, 0))], [error(0.31, series=(0.31, 0.2))], FAIL),
    ],
)
def test_an_error_is_excused_at_the_same_place_and_size(was, now, expected, defect):
    base, head = failing(*was, defect=defect), failing(*now, defect=defect)
    assert verdict(head, base=base) == expected
    assert bool(diff_runs(base, head).new_failures) == (expected == FAIL)


def test_an_exception_is_compared_by_kind_and_origin_and_never_by_its_message():
    base = failing(raised=KEY_ERROR, message="one wording")
    assert verdict(failing(raised=KEY_ERROR, message="another wording"), base=base) == PASS
    for other in (Raise("TypeError", KEY_ERROR.origin), Raise("KeyError", "verl/engine.py:save")):
        assert verdict(failing(raised=other, message="one wording"), base=base) == FAIL
    assert verdict(failing(error(1), raised=KEY_ERROR), base=base) == FAIL


def test_a_failure_with_nothing_to_compare_is_not_excused():
    assert verdict(failing(), base=failing()) == FAIL


def test_a_base_excuses_only_its_own_check_model_and_kind_of_node():
    base = failing(raised=KEY_ERROR)
    assert verdict(with_result(base, "step[a2]", Outcome.FAILED, raised=KEY_ERROR), base=base) == FAIL
    assert verdict(dataclasses.replace(base, model="/models/other"), base=base) == FAIL
    assert verdict(failing(raised=KEY_ERROR, run=lab_run("a5")), base=base) == FAIL


@pytest.mark.parametrize("defect", ["leak", "crash"])
def test_a_change_that_brings_in_an_open_defect_fails(defect):
    head = failing(raised=KEY_ERROR, defect=defect)
    assert verdict(head) == verdict(head, base=head) == verdict(head, previous=[head]) == PASS
    assert verdict(head, base=CLEAN) == verdict(head, previous=[CLEAN]) == FAIL
    assert verdict(head, base=with_result(CLEAN, "step", Outcome.NOT_APPLICABLE)) == FAIL
    assert verdict(head, base=with_result(CLEAN, "step", None)) == LITTLE
    assert verdict(head, waiver(defect=defect), base=CLEAN) == WAIVED
    assert len(diff_runs(CLEAN, head).new_failures) == 1


@pytest.mark.parametrize(("defect", "scope"), [("leak", {"defect": "leak"}), (None, {"error": "gradients"})])
def test_a_waiver_excuses_an_error_that_grew_only_if_it_states_the_size(defect, scope):
    old, new = failing(error(0.00021), defect=defect), failing(error(900), defect=defect)
    assert verdict(new, waiver(**scope), previous=[old]) == verdict(new, waiver(**scope), base=old) == FAIL
    assert verdict(new, waiver(**scope, up_to=1), previous=[old]) == FAIL
    assert verdict(new, waiver(**scope, up_to=1000), previous=[old]) == WAIVED


def test_a_waiver_for_a_limit_excuses_no_exception_beside_it():
    message = "gradients is 0.31; the limit is 0.0002"
    assert verdict(failing(error(0.31), message=message), waiver(error="gradients")) == WAIVED
    both = failing(error(0.31), raised=KEY_ERROR, message=f"KeyError: 'lm_head'\n{message}")
    assert verdict(both, waiver(error="gradients")) == FAIL


@pytest.mark.parametrize(
    ("outcome", "cause", "expected"),
    [
        (None, Cause.TOO_FEW_DEVICES, LITTLE),
        (Outcome.NOT_RUN, Cause.TOO_FEW_DEVICES, LITTLE),
        (Outcome.SKIPPED, Cause.UNSTATED, LITTLE),
        (Outcome.SKIPPED, Cause.TOO_FEW_DEVICES, PASS),
    ],
)
def test_a_base_excuses_its_own_skips_but_no_narrowed_run(outcome, cause, expected):
    run = with_result(simulated_run(), "long", outcome, excuse=Excuse(cause))
    assert decide([run], dataclasses.replace(CI, level="full"), ENTRIES, time.time(), base=run).verdict == expected


def test_two_version_1_records_still_compare():
    def stored(message, *measurements):
        text = format_run(failing(*measurements, message=message))
        return parse_run(text.replace('"format_version": 3', '"format_version": 1'), "run.json")

    base = stored("KeyError: 'lm_head' in /base/verl/engine.py")
    assert verdict(stored("KeyError: 'lm_head' in /head/verl/engine.py"), base=base) == PASS
    assert verdict(stored("KeyError: 'embed' in /head/verl/engine.py"), base=base) == FAIL
    small, large = (stored(f"gradients is {size}; the limit is 0.0002", error(size)) for size in (0.00021, 900))
    assert (verdict(large, base=small), verdict(small, base=large)) == (FAIL, PASS)


def test_another_bad_weight_is_not_the_base_s_failure():
    def failing(*findings):
        raised = raise_of(WeightsDiffer([Finding(name, kind) for name, kind in findings]))
        return Check("id", "", "", "a5", "transfer", "quick", outcome=Outcome.FAILED, raised=raised)

    lost, stale = ("lm_head", MismatchKind.MISSING), ("lm_head", MismatchKind.STALE)
    assert effect_of(failing(lost, stale), failing(lost)) is Effect.STILL_FAILING
    assert effect_of(failing(lost), failing(stale)) is Effect.WORSE
    assert effect_of(failing(lost), failing(lost, ("norm", MismatchKind.MISSING))) is Effect.WORSE


@pytest.mark.parametrize(
    ("outcome", "fault"),
    [
        (Outcome.ERROR, Fault.HARNESS),
        (Outcome.ERROR, Fault.ENVIRONMENT),
        (Outcome.ERROR, None),
        (Outcome.CRASHED, Fault.HARNESS),
        (Outcome.FAILED, Fault.ENVIRONMENT),
    ],
)
def test_a_base_excuses_only_the_subject_s_failures(outcome, fault):
    stopped = with_result(CLEAN, "handle[a5]", outcome, fault=fault, raised=KEY_ERROR)
    blamed = with_result(CLEAN, "handle[a5]", Outcome.FAILED, fault=Fault.SUBJECT, raised=KEY_ERROR)
    assert verdict(stopped, base=stopped) == verdict(blamed, base=stopped) == verdict(stopped, base=blamed) == FAIL
    assert verdict(blamed, base=blamed) == PASS
    assert diff_runs(stopped, CLEAN).fixes == diff_runs(stopped, stopped).new_failures == []


def test_a_base_on_another_driver_excuses_nothing_and_a_last_release_on_one_is_still_compared():
    def on_old_driver(run):
        nodes = tuple(dataclasses.replace(node, driver_version="23.0") for node in run.nodes)
        return dataclasses.replace(run, nodes=nodes)

    failed, known = failing(raised=KEY_ERROR), failing(error(1), defect="crash")
    assert verdict(failed, base=on_old_driver(failed)) == verdict(known, previous=[on_old_driver(CLEAN)]) == FAIL
    assert verdict(known, previous=[on_old_driver(known)]) == PASS


def test_a_known_defect_with_further_bad_weights_is_not_the_base_s():
    two, many = (failing(defect="leak", raised=Raise("WeightsDiffer", "", tuple(names))) for names in ("ab", "abc"))
    assert (verdict(two, base=many), verdict(many, base=two)) == (PASS, FAIL)

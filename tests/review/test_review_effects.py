"""What counts as broken, worse and fixed."""

from dataclasses import replace

import pytest

from ascend_hil.defects import load_defects
from ascend_hil.errors import Cause, Excuse
from ascend_hil.evidence import Measure
from ascend_hil.paths import root
from ascend_hil.record.compare import effect_of
from ascend_hil.record.model import Check, Divergence, Fault, Measurement, Outcome, Phase, Raise
from ascend_hil.record.question import Effect
from ascend_hil.review.effects import entries_of, needs_base


def result(outcome, error=None, id="a", **more):
    measured = () if error is None else (Measurement("gradient", error, 0.01),)
    return Check(id, "trains", "", "a5", "fsdp", "standard", outcome=outcome, measurements=measured, **more)


def failed(error=None, outcome=Outcome.FAILED, **more):
    return result(outcome, error, fault=Fault.SUBJECT, **more)


PASSED, NOT_RUN = result(Outcome.PASSED, 0.001), result(Outcome.NOT_RUN)
KNOWN = failed(0.5, Outcome.KNOWN_DEFECT, defect="leak")
OUT_OF_RANGE = failed(0.5, resembles=("leak",))  # a new version number has left the defect's range
ERROR = result(Outcome.ERROR, fault=Fault.ENVIRONMENT, raised=Raise("ImportFailed", ""))
OURS = Raise("KeyError", "ascend_hil/training/a.py:f")
MOVED = result(Outcome.ERROR, fault=Fault.ENVIRONMENT, raised=Raise("ApiMoved", ""))
NO_IPC = result(Outcome.SKIPPED, excuse=Excuse(Cause.NODE_LACKS_FEATURE))


@pytest.mark.parametrize(
    ("old", "new", "effect"),
    [
        (PASSED, PASSED, None),
        (PASSED, failed(0.5), Effect.BROKEN),
        (PASSED, KNOWN, Effect.BROKEN),
        (PASSED, ERROR, Effect.BROKEN),
        (result(Outcome.NOT_APPLICABLE), KNOWN, Effect.BROKEN),
        (KNOWN, PASSED, Effect.FIXED),
        (KNOWN, KNOWN, Effect.STILL_FAILING),
        (KNOWN, OUT_OF_RANGE, Effect.STILL_FAILING),
        (OUT_OF_RANGE, KNOWN, Effect.STILL_FAILING),
        (KNOWN, failed(0.5), Effect.WORSE),  # the defect no longer accounts for all of it
        (OUT_OF_RANGE, failed(0.5), Effect.WORSE),
        (KNOWN, replace(KNOWN, measurements=(Measurement("gradient", 5, 0.01),)), Effect.WORSE),
        (KNOWN, replace(KNOWN, measurements=(Measurement("gradient", 5, 0.01, explained=True),)), Effect.STILL_FAILING),
        (KNOWN, failed(5), Effect.WORSE),
        (failed(0.5), failed(raised=Raise("KeyError", "verl/a.py:f")), Effect.WORSE),
        (failed(raised=Raise("KeyError", "suites/a.py:f")), failed(raised=OURS), Effect.STILL_FAILING),
        (failed(raised=Raise("KeyError", "suites/a.py:g")), failed(raised=OURS), Effect.WORSE),
        (failed(raised=Raise("KeyError", "verl/a.py:f")), failed(raised=OURS), Effect.WORSE),
        (PASSED, NO_IPC, Effect.NOT_JUDGED),
        (PASSED, NOT_RUN, Effect.NOT_JUDGED),
        (ERROR, ERROR, Effect.NOT_JUDGED),
        (NOT_RUN, failed(0.5), Effect.NOT_JUDGED),
        (NO_IPC, NO_IPC, Effect.STILL_EXCUSED),
        (NOT_RUN, NOT_RUN, Effect.NOT_JUDGED),
        (PASSED, MOVED, Effect.BROKEN),
        (MOVED, MOVED, Effect.NOT_JUDGED),
        (result(Outcome.NOT_APPLICABLE), MOVED, Effect.NOT_JUDGED),
    ],
)
def test_the_effect_of_a_change(old, new, effect):
    assert effect_of(old, new) is effect


@pytest.mark.parametrize(
    ("defect", "series", "effect"),
    [
        ("verl-padded-router-replay", (0.5, 0.21), Effect.STILL_FAILING),  # by rounding
        ("verl-padded-router-replay", (0.5, 0.25), Effect.NOT_JUDGED),
        ("verl-padded-router-replay", (0.5, 0.15), Effect.NOT_JUDGED),  # a second fault may also lower an error
        ("verl-packed-state-leak", (0.5, 0.25), Effect.STILL_FAILING),  # its entry requires the exact wrong result
    ],
)
def test_a_wrong_result_that_moves_is_not_excused(defect, series, effect):
    old, new = (
        replace(KNOWN, defect=defect, measurements=(Measurement("gradient", 0.5, 0.01, series=each),))
        for each in ((0.5, 0.2), series)
    )
    [entry] = entries_of({"a": old}, [new], load_defects(root() / "suites"))
    assert (entry.effect, "wrong already" in entry.title) == (effect, effect is Effect.NOT_JUDGED)


def test_a_second_fault_is_shown_by_its_distance_from_the_known_error():
    sides = []
    for check, distance in ((KNOWN, 0.0), (failed(), 0.25)):
        measure = Measure()
        measure.at_most("gradient", 0.5, 0.01)
        with measure.against_known_error() as known:
            known.at_most("gradient", distance, 0.01, where="token 3")
        sides.append(replace(check, measurements=tuple(measure.measurements)))
    [entry] = entries_of({"a": sides[0]}, sides[1:], [])
    assert entry.effect is Effect.WORSE and entry.after.endswith("gives 25 times the usual limit")
    assert "known defect allowed for, gradient is 0.25 at token 3" in measure.summary()[-1]


def test_the_base_runs_only_where_its_result_can_matter():
    absent = result(Outcome.NOT_COVERED, excuse=Excuse(Cause.SUBJECT_ABSENT, "vllm"))
    assert [needs_base(each, [], "verl") for each in (PASSED, absent, NO_IPC, KNOWN)] == [False, False, True, True]


def test_checks_with_one_cause_are_one_entry_with_both_measurements_and_the_first_layer():
    news = [failed(0.5, id=id, divergence=Divergence("layer 2 MLP", Phase.BACKWARD, 1)) for id in "ab"]
    [entry] = entries_of({"a": PASSED, "b": PASSED}, news, [])
    assert (entry.checks, entry.before) == (("a", "b"), "passed: gradient 0.001 (limit 0.01)")
    assert "layer 2 MLP" in entry.after and entry.after.endswith("gradient 0.5 (limit 0.01)")

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.evidence import Measure
from ascend_hil.training.compare import Comparison
from ascend_hil.training.reference import Reference
from ascend_hil.training.spec import Ppo, TrainingSpec
from ascend_hil.training.trace import (
    ENTROPY_TERM,
    GRADIENT_NORM,
    KEPT_WHOLE,
    KL_TERM,
    LOG_PROBS,
    LOSS,
    NEXT_RATE,
    POLICY_LOSS,
    StepTrace,
    Trace,
    digest,
)

SIZES = {"large": 10.0, "middling": 1.0, "small": 0.1, "unused": 0.0}


def made_up(noise=0.0, seed=0):
    """The same trace each time, but for a relative error of the given size."""
    exact, random = np.random.RandomState(0), np.random.RandomState(seed + 1)

    def values(size):
        return size * exact.normal(size=50) * (1 + noise * random.normal(size=50))

    initial = {name: exact.normal(size=50) for name in SIZES}
    step = StepTrace(
        {LOG_PROBS: {0: values(1), 1: values(1)}},
        {LOSS: 5.0, GRADIENT_NORM: 3.0},
        {name: values(size) for name, size in SIZES.items()},
        {name: initial[name] + values(0.003) for name in SIZES},
    )
    return Trace(initial, {0: step})


def breaches(traces, exact=None, rounded=None):
    measure = Measure()
    Comparison(measure, traces, Reference(TrainingSpec(), exact or made_up(), rounded)).everything()
    return measure.breaches()


def test_rounding_noise_passes():
    assert breaches([made_up(1e-6)]) == []


def test_small_tensor_is_not_hidden_by_a_large_one_or_a_sound_rank():
    wrong = made_up()
    wrong.steps[0].gradients["small"] *= 1.001
    assert breaches([made_up(), wrong]) == [
        "step 1: error in gradients is 0.001 at small on rank 1; the limit is 0.0002"
    ]


def test_gradient_where_there_should_be_none_fails():
    wrong = made_up()
    wrong.steps[0].gradients["unused"] += 1e-4
    assert "at unused" in breaches([wrong])[0]


def test_worst_token_is_named():
    wrong = made_up()
    wrong.steps[0].tokens[LOG_PROBS][1][7] += 0.01
    assert "0.01 at token 7 of sequence 1 on rank 0" in breaches([wrong])[0]


def test_weights_are_judged_by_their_change():
    wrong = made_up()
    wrong.steps[0].weights["large"] += 0.01 * (wrong.steps[0].weights["large"] - wrong.initial["large"])
    assert "error in weights" in breaches([wrong])[0]


PARTS = {
    "log-probs": lambda trace: (trace.steps[0].tokens[LOG_PROBS][1], 3),
    "loss": lambda trace: (trace.steps[0].scalars, LOSS),
    "gradient norm": lambda trace: (trace.steps[0].scalars, GRADIENT_NORM),
    "gradients": lambda trace: (trace.steps[0].gradients["small"], 3),
    "weights": lambda trace: (trace.steps[0].weights["small"], 3),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(
    ("sides", "in_bf16"),
    [
        *((sides, in_bf16) for sides in (["engine"], ["exact"], ["engine", "exact"]) for in_bf16 in (False, True)),
        (["rounded"], True),
    ],
)
def test_value_that_is_not_finite_fails_on_any_side(sides, in_bf16, part, value):
    traces = {"engine": made_up(), "exact": made_up(), "rounded": made_up(0.01)}
    for side in sides:
        holder, key = PARTS[part](traces[side])
        holder[key] = value
    found = breaches([made_up(), traces["engine"]], traces["exact"], traces["rounded"] if in_bf16 else None)
    assert any(f"error in {part} is not finite" in breach for breach in found), found


def test_one_lucky_run_of_the_reference_does_not_set_the_bf16_limit():
    def breaches_beside(*perturbed):
        measure = Measure()
        Comparison(
            measure, [made_up(1e-2, seed=9)], Reference(TrainingSpec(), made_up(), made_up(1e-3), perturbed)
        ).everything()
        return measure.breaches()

    assert breaches_beside(made_up(1e-3, seed=1))
    assert not breaches_beside(made_up(1e-3, seed=1), made_up(1e-2, seed=2))


def test_bf16_limit_follows_the_error_of_the_reference():
    engine = made_up(0.02, seed=1)
    assert breaches([engine], rounded=made_up(0.02)) == []
    assert len(breaches([engine], rounded=made_up(0.002))) == 3


def test_one_noisy_tensor_does_not_excuse_another():
    rounded, engine = made_up(0.01), made_up(0.01, seed=1)
    rounded.steps[0].gradients["large"] *= 1.3
    engine.steps[0].gradients["large"] *= 0.7
    assert breaches([engine], rounded=rounded) == []
    engine.steps[0].gradients["small"] *= 0.9
    assert "at small" in breaches([engine], rounded=rounded)[0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda step: step.gradients.pop("small"), "1 of 4 are missing, such as small"),
        (lambda step: step.gradients.update(extra=np.ones(1)), "should not be there, such as extra"),
        (lambda step: step.gradients.update(small=np.ones(1)), "small has the shape"),
        (lambda step: step.tokens.clear(), "2 of 2 are missing"),
        (lambda step: step.scalars.clear(), "no rank reports the loss"),
    ],
)
def test_what_is_missing_does_not_pass(damage, message):
    trace = made_up()
    damage(trace.steps[0])
    with pytest.raises(AssertionError, match=message):
        breaches([trace])


def compare_without(metric, ppo):
    exact = made_up()
    exact.steps[0].scalars |= dict.fromkeys((POLICY_LOSS, ENTROPY_TERM, KL_TERM, NEXT_RATE), 1.0)
    engine, measure = copy.deepcopy(exact), Measure()
    del engine.steps[0].scalars[metric]
    Comparison(measure, [engine], Reference(TrainingSpec(ppo=ppo), exact, None)).everything()
    return measure.breaches()


@pytest.mark.parametrize("metric", [POLICY_LOSS, ENTROPY_TERM, KL_TERM, NEXT_RATE])
def test_metric_that_the_engine_stops_reporting_fails(metric):
    with pytest.raises(AssertionError, match=f"no rank reports the {metric}"):
        compare_without(metric, Ppo())


@pytest.mark.parametrize(("metric", "ppo"), [(ENTROPY_TERM, Ppo(entropy_bonus=0)), (KL_TERM, Ppo(kl_penalty=0))])
def test_term_that_is_off_need_not_be_reported(metric, ppo):
    assert compare_without(metric, ppo) == []


def test_ranks_may_each_bring_their_own_sequences():
    first = made_up()
    second = copy.deepcopy(first)
    del first.steps[0].tokens[LOG_PROBS][1], second.steps[0].tokens[LOG_PROBS][0]
    assert breaches([first, second]) == []


@settings(max_examples=30)
@given(size=st.integers(KEPT_WHOLE + 1, 4 * KEPT_WHOLE), data=st.data())
def test_digest_of_a_large_tensor_sees_any_one_element(size, data):
    values = np.random.RandomState(size).normal(size=size).astype(np.float32)
    changed = values.copy()
    changed[data.draw(st.integers(-size, size - 1))] += 1
    assert np.linalg.norm(digest(changed) - digest(values)) == pytest.approx(1, rel=1e-5)


def test_digest_keeps_the_length_of_a_large_tensor():
    values = np.random.RandomState(0).normal(size=(2500, 2000)).astype(np.float32)
    assert digest(values).size < 3000
    assert np.linalg.norm(digest(values)) == pytest.approx(np.linalg.norm(values), rel=0.05)


def test_every_tensor_over_the_limit_is_kept_with_its_place():
    wrong, measure = made_up(), Measure()
    for name, factor in (("large", 1.5), ("small", 1.01)):
        wrong.steps[0].gradients[name] *= factor
    Comparison(measure, [made_up(), wrong], Reference(TrainingSpec(), made_up(), None)).everything()
    assert [(each.quantity, each.place.tensor, each.place.rank) for each in measure.over_limit()] == [
        ("gradients", "large", 1),
        ("gradients", "small", 1),
    ]
    assert [each.place.tensor for each in measure.measurements if not each.within_limit] == ["large"]

"""The search for the first wrong layer, on made-up traces of four layers. Planted faults test it on real engines."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.evidence import Measure
from ascend_hil.models.tiny import DENSE, MOE
from ascend_hil.training.compare import Comparison
from ascend_hil.training.divergence import Parts
from ascend_hil.training.reference import Reference
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import GRADIENT_NORM, LOG_PROBS, LOSS, Activations, StepTrace, Trace

SPEC = TrainingSpec(MOE, steps=1, lengths=(9, 5, 7))
PARTS = Parts(MOE.info)
HIDDEN = range(PARTS.head)


def made_up(noise=0.0, seed=0):
    """The same trace each time, but for a relative error of the given size."""
    exact, random = np.random.RandomState(0), np.random.RandomState(seed + 1)

    def values(*shape):
        return exact.normal(size=shape) * (1 + noise * random.normal(size=shape))

    step = StepTrace({LOG_PROBS: {0: values(8)}}, {LOSS: 5.0, GRADIENT_NORM: 3.0})
    step.gradients, step.weights = ({name: values(20) for name in MOE.shapes} for _ in range(2))
    step.sequences = [{part: Activations(values(n, 16), values(n, 16)) for part in HIDDEN} for n in SPEC.lengths]
    for part in HIDDEN:  # two sequences start with the same token
        step.sequences[1][part].values[0] = step.sequences[0][part].values[0]
    return Trace({name: np.ones(20) for name in MOE.shapes}, {0: step})


def on_ranks(trace, seed=0):
    """Two pipeline stages of two ranks, with shuffled rows, padding that is not finite, and a scaled loss."""
    step, ranks = trace.steps[0], []
    order = np.random.RandomState(seed).permutation(sum(SPEC.lengths))

    def rows(part, kind, mine):
        joined = np.concatenate([getattr(each[part], kind) for each in step.sequences])
        return np.concatenate([np.full((2, 16), np.nan), joined[mine]])

    for stage in (HIDDEN[:4], HIDDEN[4:]):
        for mine in np.array_split(order, 2):
            inferred = {part: Activations(rows(part, "values", mine)) for part in stage}
            trained = {
                part: Activations(rows(part, "values", mine), 6 * rows(part, "gradients", mine)) for part in stage
            }
            ranks.append(replace(trace, steps={0: replace(step, sequences=[], passes=[inferred, trained])}))
    return ranks


def spoil(trace, kind, parts, factor=1.01, tokens=slice(None)):
    for part in parts:
        getattr(trace.steps[0].sequences[2][part], kind)[tokens] *= factor
    if kind == "values":
        trace.steps[0].tokens[LOG_PROBS][0] += 1
    return trace


def spoil_weight_gradients(trace, parts, factor=1.01):
    for name, gradient in trace.steps[0].gradients.items():
        gradient *= factor if PARTS.owner(name) in parts else 1
    return trace


def measured(ranks, rounded=None, spec=SPEC, **choices):
    measure = Measure()
    Comparison(measure, ranks, Reference(spec, made_up(), rounded), **choices).everything()
    return measure


def named(trace, seed=0, **choices):
    found = measured(on_ranks(trace, seed), **choices).divergence
    return found and f"{found.phase}: {found.layer}"


def test_healthy_run_names_nothing():
    assert measured(on_ranks(made_up(1e-6))).summary() == []


def test_message_begins_with_the_layer_and_its_token():
    measure = measured(on_ranks(spoil(made_up(), "values", HIDDEN[5:], tokens=3)))
    first, *rest = measure.summary()
    assert first.startswith("first wrong: layer 2 linear attention (forward, step 1), at token 3 of sequence 2 on rank")
    assert measure.divergence.place.rank in (2, 3)
    assert rest == measure.breaches()


@settings(max_examples=20)
@given(part=st.sampled_from(HIDDEN), seed=st.integers(0, 99), factor=st.sampled_from([1.001, -1, 0, np.nan]))
def test_first_wrong_output_is_named_in_any_layout(part, seed, factor):
    trace = spoil(made_up(1e-6), "values", HIDDEN[part:], factor)
    assert named(trace, seed) == f"forward: {PARTS.name(part)}"


@settings(max_examples=20)
@given(part=st.sampled_from(range(1, PARTS.head + 1)), seed=st.integers(0, 99))
def test_wrong_gradient_of_an_input_is_blamed_on_the_part_that_computes_it(part, seed):
    trace = spoil_weight_gradients(spoil(made_up(1e-6), "gradients", HIDDEN[:part]), range(part))
    assert named(trace, seed) == f"backward: {PARTS.name(part)}"


@pytest.mark.parametrize(
    ("parts", "name"),
    [
        ([2, 4], "layer 1 experts"),
        ([7], "layer 3 attention"),
        ([-1], "vision tower"),
        ([0], "embedding"),
        (range(PARTS.head + 1), "scaling or summing of gradients"),
    ],
)
def test_wrong_gradients_of_weights_alone(parts, name):
    assert named(spoil_weight_gradients(made_up(), parts)) == f"backward: {name}"


def test_tied_weight_cannot_tell_the_embedding_from_the_head():
    found = named(spoil_weight_gradients(made_up(), [0]), spec=replace(SPEC, model=DENSE))
    assert found == "backward: embedding or tied head"


def test_tensors_that_a_check_leaves_out_are_not_named():
    found = named(spoil_weight_gradients(made_up(), [2, 4]), tensors=lambda name: ".layers.1." not in name)
    assert found == "backward: layer 0 experts"


def test_error_that_passes_the_limit_later_is_followed_back():
    trace = spoil(spoil(made_up(), "values", HIDDEN[2:], 1.0001), "values", HIDDEN[6:])
    assert named(trace) == "forward: layer 0 experts"


def test_right_layers_leave_the_head_or_the_optimizer():
    assert named(spoil(made_up(), "values", [])) == "forward: head or loss"
    trace = spoil(made_up(), "gradients", HIDDEN[:2], 1.001)  # one token can magnify rounding, and no weight shows it
    trace.steps[0].weights["lm_head.weight"] += 1
    assert named(trace) == "update: optimizer"


def test_bf16_rounding_is_not_taken_for_the_fault():
    trace = spoil(made_up(0.01, seed=1), "values", HIDDEN[4:], 1.2)
    assert named(trace, rounded=made_up(0.01)) == "forward: layer 1 experts"


def test_layer_that_no_rank_shows_leaves_the_failure_without_a_name():
    ranks = copy.deepcopy(on_ranks(spoil(made_up(), "values", HIDDEN[3:])))
    for rank in ranks:
        rank.steps[0].passes[0].pop(3, None)
    measure = measured(ranks)
    assert measure.breaches()
    assert measure.divergence is None

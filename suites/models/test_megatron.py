from dataclasses import replace

import numpy as np
import pytest

from ascend_hil.subjects.megatron import MEGATRON, require_megatron
from ascend_hil.training import limits
from ascend_hil.training.cases import megatron
from ascend_hil.training.trace import GRADIENT_NORM
from ascend_hil.training.trial import Trial
from suites.models.cases import MODELS, for_each

pytestmark = pytest.mark.optional(*MEGATRON)
_DOWN_PROJECTIONS = ("q_a_proj.weight", "kv_a_proj_with_mqa.weight")
_ERRORS_WITHOUT = {("rotary_scaling_factor",): "yarn", ("moe_shared_expert_overlap",): "doubled-shared-experts"}
TEXT = [info for info in MODELS if not info.vision]


def on_text_models(*lines, **traits):
    return for_each(TEXT, megatron.cases(*(f"{line} | ppo 4rows" for line in lines), level="full"), **traits)


@pytest.fixture
def trial(case, toy, ranks, subject, measure):
    require_megatron(subject)
    spec = case.spec(toy, real_heads=case.info.linear_attention)
    return Trial(spec, case.case.setup, ranks, subject, measure)


@pytest.mark.parametrize(
    "case",
    [
        *on_text_models("tp2 packed", "pp2 padded", experts=False),
        *on_text_models("ep2 dp2 packed", experts=True),
        *on_text_models("tp2 ep2 padded", experts=True, latent_attention=False),
        *on_text_models(
            "dp2 packed overlap_gradients offload", "dp2 packed overlap_gathers", experts=False, scaled_rope=True
        ),
        *on_text_models("pp2 padded", latent_attention=True),
    ],
)
def test_training_matches_plain_transformers(trial, measure):
    """At each step, every token's log-prob, the loss, every gradient and every exported weight are right."""
    comparison = trial.train_and_compare()
    comparison.everything()
    if measure.over_limit() and any("overlap_param_gather" in each for each in trial.setup.overrides(trial.spec)):
        gathered = _as_if_gathered(*comparison.traces)
        with comparison.against_known_error(comparison.reference, [gathered]) as known:
            for step in gathered.steps:
                known.weights(step)


def _as_if_gathered(first, second):
    """Before the gather, each element is new on one of the two ranks, and one update old on the other."""
    weights, steps = {name: each.astype(float) for name, each in first.initial.items()}, {}
    for number, step in first.steps.items():
        weights = {name: step.weights[name] - old + second.steps[number].weights[name] for name, old in weights.items()}
        steps[number] = replace(step, weights=weights)
    return replace(first, steps=steps)


@pytest.mark.parametrize(
    "case",
    [
        *on_text_models("padded stock_mask 1step", "packed stock_attention 1step", experts=False, scaled_rope=True),
        *on_text_models("packed stock_permute 1step", experts=True, softmax_router=True, linear_attention=False),
        *on_text_models(
            "packed stock_rope 1step",
            "tp2 ep2 packed stock_overlap 1step",
            "packed mindspeed_mla 1step",
            latent_attention=True,
            scaled_rope=False,
        ),
    ],
)
def test_model_needs_no_workaround(trial, measure):
    """Each case leaves out one option that the other checks set, or sets one that verl's scripts do."""
    comparison = trial.train_and_compare()
    comparison.tokens(0)
    if not measure.breaches():
        comparison.everything()
    elif error := _ERRORS_WITHOUT.get(trial.setup.left_out):
        with comparison.against_known_error(trial.reference_with_error(error)) as known:
            known.tokens(0)
            known.gradients(0)  # and not their norm, which has a defect of its own under TP


@pytest.mark.parametrize("case", on_text_models("tp2 ep2 packed unclipped 1step", latent_attention=True))
def test_norm_counts_a_duplicated_weight_once(trial, measure):
    """Under TP, each rank has the down projections of latent attention whole."""
    traces = trial.run(trial.programs.train)
    comparison = trial.against_reference(traces)
    comparison.everything()
    if measure.breaches():
        exact = comparison.reference.exact.steps[0]
        twice = sum(np.square(it).sum() for name, it in exact.gradients.items() if name.endswith(_DOWN_PROJECTIONS))
        error = abs(traces[0].steps[0].scalars[GRADIENT_NORM] / np.hypot(exact.scalars[GRADIENT_NORM], twice**0.5) - 1)
        with measure.against_known_error() as known:
            known.at_most(GRADIENT_NORM, error, limits.GRADIENTS.fp32)

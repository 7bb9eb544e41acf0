"""Two experts have the same row in each router, and an "engine" prefers the other one of them."""

import tempfile
from pathlib import Path

import numpy as np
import transformers

from ascend_hil.models.tiny import TinyModel
from ascend_hil.ranks import Rank
from ascend_hil.training import reference_model, reference_variants
from ascend_hil.training.spec import TrainingSpec
from ascend_hil.training.trace import LOG_PROBS

SPEC = TrainingSpec(TinyModel(experts=4, layers=2, attention_interval=1), steps=1, lengths=(12, 9))
PACKAGE = Path(transformers.__file__).parent
load, forward = reference_model._load, reference_model._forward


def step_of(train, preference, *arguments):
    def load_with_twins(*given):
        model = load(*given)
        for layer in model.get_decoder().layers:
            rows = layer.mlp.gate.weight.data
            rows[1] = rows[0] * (1 + preference)
        return model

    reference_model._load, reference_model._forward = load_with_twins, forward
    with tempfile.TemporaryDirectory() as folder:
        return train(Rank(0, 1, None, Path(folder)), SPEC, *arguments).steps[0]


def distance(first, second):
    pairs = [*zip(first.tokens[LOG_PROBS].values(), second.tokens[LOG_PROBS].values(), strict=True)]
    pairs += [(each, second.gradients[name]) for name, each in first.gradients.items()]
    return max(np.abs(one - other).max() for one, other in pairs)


for preference, is_a_tie in ((2e-6, True), (1e-2, False)):
    engine = step_of(reference_model.train, preference, "fp32", PACKAGE)
    assert distance(step_of(reference_model.train, -preference, "fp32", PACKAGE), engine) > 0.01
    followed = step_of(
        reference_variants.train_following_ties, -preference, PACKAGE, list(engine.tokens[LOG_PROBS].values())
    )
    assert distance(followed, engine) < 1e-4 if is_a_tie else distance(followed, engine) > 0.01

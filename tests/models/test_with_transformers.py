"""What we derive from a config.json, and our reference, on the models that transformers builds."""

from pathlib import Path

import pytest
from new_python import python

pytestmark = pytest.mark.slow

_COMPARES_ROWS = """
from ascend_hil.models import toy_maker
from ascend_hil.models.published import published_models
from ascend_hil.models.rows import rows_of
from ascend_hil.models.shrinking import first_layers

known = {name: info for name, info in published_models().items() if info.family not in ("mistral", "glm_moe_dsa")}
for name, info in known.items():
    model = toy_maker._built(first_layers(toy_maker.completed(info.config), 4), "meta")
    built = {len(weight) for weight in model.parameters()} - {1}
    assert rows_of(info) - {1} == built, (name, rows_of(info) ^ built)
"""


def test_rows_of_each_published_model_are_those_that_transformers_builds():
    python("-c", _COMPARES_ROWS)


_RUNS_UNNAMED_FAMILIES = """
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ascend_hil.models import toy_maker
from ascend_hil.models.shrinking import Scale
from ascend_hil.training import reference_model
from ascend_hil.training.spec import TrainingSpec

sample = SimpleNamespace(tokens=np.arange(3, 9), positions=np.arange(6), picture={}, temperature=1)
for kind in ("falcon_h1", "stablelm"):
    model = reference_model._load(TrainingSpec(toy_maker.make(kind, {"model_type": kind}, Scale())), Path(sys.argv[1]))
    outputs = reference_model._forward(model, sample, reference_model._rounding("bf16", 0))
    assert all(each.isfinite().all() for each in outputs.values())
"""


def test_toy_is_made_and_the_reference_runs_it_in_bf16(tmp_path):
    python("-c", _RUNS_UNNAMED_FAMILIES, tmp_path)


def test_reference_follows_an_engine_at_a_near_tie_and_nowhere_else():
    python("-c", Path(__file__).with_name("near_ties_program.py").read_text())

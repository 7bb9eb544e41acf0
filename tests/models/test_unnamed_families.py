"""Families that no table names, from their type alone."""

import subprocess
import sys

import pytest

from ascend_hil.paths import root

_PROGRAM = """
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


@pytest.mark.slow
def test_toy_is_made_and_the_reference_runs_it_in_bf16(tmp_path):
    done = subprocess.run([sys.executable, "-c", _PROGRAM, tmp_path], cwd=root(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]

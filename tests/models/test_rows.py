"""The rows that a config.json gives, against the models that transformers builds from it."""

import subprocess
import sys

import pytest

_PROGRAM = """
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


@pytest.mark.slow
def test_rows_of_each_published_model_are_those_that_transformers_builds():
    done = subprocess.run([sys.executable, "-c", _PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

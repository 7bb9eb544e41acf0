"""The profiles and examples of docs/simulation.md are true."""

import importlib.util
import re

import pytest
from new_python import python

from ascend_hil.node.profile import built_in_profiles, load_profile
from ascend_hil.paths import root

PAGE = (root() / "docs" / "simulation.md").read_text()


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_every_built_in_profile_is_listed():
    assert [name for name in built_in_profiles() if f"| `{name}` |" not in PAGE] == []


def test_the_example_profile_loads(tmp_path):
    (tmp_path / "example.toml").write_text(example("toml"))
    assert [device.health for device in load_profile(str(tmp_path / "example.toml")).devices] == [
        *["OK"] * 3,
        "Warning",
    ]


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="the simulated device needs torch")
@pytest.mark.slow
def test_the_example_for_another_project_passes_outside_this_one(tmp_path):
    (tmp_path / "test_example.py").write_text(example("python"))
    answer = python("-m", "pytest", "-q", "--disable-plugin-autoload", "-o", f"pythonpath={root()}", cwd=tmp_path)
    assert "2 passed" in answer.stdout, answer.stdout

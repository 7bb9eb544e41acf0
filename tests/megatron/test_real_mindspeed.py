"""What the simulated node supplies below the real MindSpeed. These run in .venv-image."""

import contextlib
from pathlib import Path

import pytest
from new_python import assert_passes_on_a2

from ascend_hil.evidence import Evidence
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.launcher import Ranks
from ascend_hil.lab.settings import Settings
from ascend_hil.node.profile import load_profile
from ascend_hil.ranks import RankModule
from ascend_hil.simulation import runnable_mindspeed

pytestmark = pytest.mark.skipif(not runnable_mindspeed([]), reason="needs the real MindSpeed: use .venv-image")
HERE = Path(__file__).parent


def test_the_interpreter_computes_as_a_device_does(tmp_path):
    assert_passes_on_a2(HERE / "interpreter_cases.py", tmp_path)


def test_each_generation_of_one_run_gets_its_own_kernels_and_mask(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE))
    program, profiles = RankModule("mindspeed_programs").kernels_and_devices, [*map(load_profile, ("a2", "a5"))]
    (tmp_path / "logs").mkdir()
    with contextlib.closing(Lab(Settings(), profiles)) as lab:
        for profile in profiles * 2:
            ((kernels, chip, devices),) = Ranks(lab, profile.generation, Evidence(tmp_path, ""), 1).run(program)
            assert ("triton_950" in kernels, chip, devices) == (profile.generation == "a5", profile.soc_name, 1)

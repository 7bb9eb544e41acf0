"""verl's A2 and A3 images for 0.9.1: MindSpeed for core 0.18, which calls itself 0.12.1, and its own bridge."""

import pytest

from ascend_hil.defects import load_defects
from ascend_hil.paths import root
from ascend_hil.record.model import Subject
from ascend_hil.rollout.setups import RolloutSetup
from ascend_hil.subjects.megatron import untried_lines
from ascend_hil.training.cases import megatron
from tools.sample_runs import full_size_run

RESHARDABLE, DEFAULT = "mindspeed-reshardable-optimizer", "mindspeed-default-optimizer-state"


@pytest.mark.parametrize(
    ("mindspeed", "core", "present"),
    [
        ("0.12.1", "0.18.0", {RESHARDABLE, DEFAULT}),
        ("0.16.0", "0.16.1", {RESHARDABLE}),
        ("0.12.1", "0.12.1", set()),
        ("0+simulated", "0.18.2", set()),
    ],
)
def test_the_core_tells_which_mindspeed_cannot_resume(mindspeed, core, present):
    subjects = [Subject("mindspeed", mindspeed, "/site"), Subject("megatron-core", core, "/site")]
    found = {defect.id for defect in load_defects(root() / "suites") if defect.present_in(subjects)}
    assert found & {RESHARDABLE, DEFAULT} == present


def asks_for_the_kernel(overrides):
    return any(each.lower().endswith("override_transformer_config.use_triton_gdn=true") for each in overrides)


@pytest.mark.parametrize("installed", [False, True])
def test_the_delta_rules_kernel_is_asked_for_where_mindspeed_bridge_is_installed(installed, tmp_path, monkeypatch):
    if installed:
        (tmp_path / "mindspeed_bridge.py").touch()
        monkeypatch.syspath_prepend(tmp_path)
    assert asks_for_the_kernel(megatron.case_of("dense bf16").overrides) is installed
    assert asks_for_the_kernel(megatron.case_of("dense packed").overrides) is installed
    assert asks_for_the_kernel(RolloutSetup(trainer="megatron").overrides(tmp_path)) is installed
    assert not asks_for_the_kernel(megatron.case_of("dense padded").overrides)  # it refuses fp32


def test_a_run_of_megatron_checks_says_that_those_packages_are_untried():
    checks, adaptors = full_size_run().checks, [Subject("mindspeed-bridge", "0.3.1", "/site")]
    assert "mindspeed-bridge" in untried_lines(checks, adaptors)[0]
    assert not untried_lines([check for check in checks if check.area == "identity"], adaptors)
    assert not untried_lines(checks, [Subject("mindspeed", "0.16.0", "/site")])

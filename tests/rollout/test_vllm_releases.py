"""The checks without vLLM, with a vLLM and a vllm-ascend that do not belong together, and with vllm-ascend 0.18."""

import os
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from ascend_hil.errors import NotApplicable
from ascend_hil.evidence import Measure
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.lab.batches import BatchResult, CallResult
from ascend_hil.paths import root
from ascend_hil.record.model import Outcome, Subject
from ascend_hil.record.store import load_run
from ascend_hil.rollout.setups import VllmSetup
from ascend_hil.simulation import runnable_vllm
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.requirements import vllm_mismatch
from suites.runtime import test_inference_operators as checks

needs_no_vllm = pytest.mark.skipif(bool(runnable_vllm([])), reason="needs an environment without vLLM: use .venv")
ABSENT = CallResult(error="AttributeError: '_OpNamespace' '_C_ascend' object has no attribute 'operator'")


def run_area(folder, **versions):
    for module, version in versions.items():
        (folder / module).mkdir()
        (folder / module / "__init__.py").write_text(f"__version__ = {version!r}\n")
    command = [sys.executable, "-m", "pytest", "--node=sim", "-m", "a5", f"--run-dir={folder / 'run'}"]
    command += ["-p", "no:cacheprovider", "suites/rollout"]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run(command, cwd=root(), env=environment, capture_output=True, text=True)
    return done, [check for check in load_run(folder / "run").checks if not check.needs.hardware]


@needs_no_vllm
def test_without_vllm_the_area_is_not_covered_once(tmp_path):
    done, checks = run_area(tmp_path)
    assert (done.returncode, {check.outcome for check in checks}) == (0, {Outcome.NOT_COVERED})
    assert done.stdout.count("pip install vllm==0.23.0 vllm-ascend==0.23.0") == 1


@needs_no_vllm
def test_a_pair_from_two_series_is_one_error(tmp_path):
    done, checks = run_area(tmp_path, vllm="0.22.1", vllm_ascend="0.23.0")
    assert done.returncode == 1
    assert Counter(check.outcome for check in checks) == {Outcome.ERROR: 1, Outcome.NOT_RUN: len(checks) - 1}
    assert all("made for vLLM 0.23, and vLLM is 0.22.1" in check.message for check in checks)


@pytest.mark.parametrize(
    ("vllm", "plugin"),
    [("0.23.0+empty", "0.23.0rc1"), ("0.23.1", "0.23.0"), ("0.24.0", "0.23.1.dev5"), (None, "0.23.0")],
)
def test_one_series_or_a_build_from_a_branch_is_no_mismatch(vllm, plugin):
    assert vllm_mismatch(Subjects([Subject("vllm", vllm, "here"), Subject("vllm-ascend", plugin, "here")], [])) is None


def judge(operator, version, outcome):
    ranks, measure = SimpleNamespace(run=lambda *_, **__: [BatchResult({operator: outcome}, [])]), Measure()
    subjects = Subjects([Subject("vllm-ascend", version, "/site")], [])
    checks.test_an_operator_of_vllm_ascend_follows_its_formula(None, ranks, subjects, measure, operator)
    return measure.breaches()


@pytest.mark.parametrize(
    "operator", ["delta_gates", "causal_convolution", "recurrent_delta_rule", "chunked_delta_rule"]
)
def test_an_operator_may_be_absent_only_before_its_release(operator):
    with pytest.raises(NotApplicable):
        judge(operator, "0.18.0", ABSENT)
    with pytest.raises(AssertionError, match="has no attribute"):
        judge(operator, "0.23.0", ABSENT)


def test_an_operator_that_answers_is_judged_whatever_the_version():
    assert judge("delta_gates", "0.1.dev1", CallResult({"decay": 1.0}))


def test_the_cache_is_bounded_by_a_number_of_blocks(tmp_path):
    assert [each for each in VllmSetup().overrides(tmp_path) if ".num_gpu_blocks_override=" in each]


def test_nz_which_the_vendor_refuses_is_tried_only_at_level_full_and_by_log_probs():
    entries = [entry for entry in load_must_pass(root() / "reports" / "must-pass.toml") if "-nz-" in entry.id]
    assert {(entry.level, "test_log_probs" in entry.id) for entry in entries} == {("full", True)}

"""What the checks do on the images that hold vllm-ascend 0.18."""

from types import SimpleNamespace

import pytest

from ascend_hil.errors import NotApplicable
from ascend_hil.evidence import Measure
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.lab.batches import BatchResult, CallResult
from ascend_hil.paths import root
from ascend_hil.record.model import Subject
from ascend_hil.rollout.setups import VllmSetup
from ascend_hil.subjects.lookup import Subjects
from suites.runtime import test_inference_operators as checks

ABSENT = CallResult(error="AttributeError: '_OpNamespace' '_C_ascend' object has no attribute 'operator'")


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

"""The suites' own known defects, against failures that look like them and are not."""

import math

import pytest

from ascend_hil.defects import Failure, Thrown, identify, identify_all, load_defects, resembled
from ascend_hil.evidence import KNOWN_ERROR, Measure, Mismatch, Reading
from ascend_hil.integrity import Finding, MismatchKind
from ascend_hil.paths import root
from ascend_hil.plugin.outcomes import advice
from ascend_hil.record.model import Place, Raise, Subject

DEFECTS = load_defects(root() / "suites")
BY_ID = {defect.id: defect for defect in DEFECTS}
NORM, OTHER = "model.layers.0.linear_attn.norm.weight", "model.layers.0.mlp.up_proj.weight"
PACKED = "fsdp/test_training.py::test_training_matches_plain_transformers[a5-dense-fsdp1-2ranks-packed-sdpa]"
MERGED = "fsdp/test_export.py::test_export_for_rollout_is_the_trained_model[a5-dense-fsdp2-2ranks-packed-lora-merged]"


def verl(version):
    return [Subject("verl", version, "somewhere")]


def measured(recorded=(), **quantities):
    measure = Measure()
    for quantity, values in quantities.items():
        measure.each_at_most(f"any wording of {quantity}", values, 2e-4, quantity=quantity.replace("_", "-"))
    for quantity, value in dict(recorded).items():
        measure.record("any wording", value, quantity=quantity)
    return Failure(measure.over_limit(), measure.readings())


def test_no_defect_of_the_suites_reads_our_messages():
    assert [defect.id for defect in DEFECTS if defect.signature] == []


def test_no_open_silent_defect_excuses_a_wide_range_without_its_exact_result():
    for defect in (each for each in DEFECTS if each.open and each.severity == "silent"):
        if any(each.between[1] > 1.2 * each.between[0] for each in defect.measurements):
            assert {KNOWN_ERROR, "with-known-error"} & {each.quantity for each in defect.requires}, defect.id


def test_only_a_crash_needs_no_exact_result():
    defect = BY_ID["verl-fused-untied-head"]
    raised = Raise("RuntimeError", "verl/utils/experimental/torch_functional.py:_fused_linear_for_ppo_fwd")
    crash, wrong = Thrown(raised, "mixed torch.Tensor and DTensor"), measured(gradients={Place("lm_head.weight"): 1.0})
    assert defect.predicts(Failure([crash]))
    assert not defect.predicts(Failure([crash, *wrong.symptoms], wrong.readings))


@pytest.mark.parametrize(("wrong_tensors", "distance"), [(0, 0.5), (1, None)])
def test_a_limit_of_zero_counts_in_the_distance_from_a_known_error(wrong_tensors, distance):
    measure = Measure()
    with measure.against_known_error() as known:
        known.at_most("log-probs", 0.1, 0.2)
        known.at_most("wrong tensors", wrong_tensors, 0)
    assert measure.readings() == [Reading(KNOWN_ERROR, distance)]


@pytest.mark.parametrize(
    ("errors", "summed", "known"),
    [
        ({NORM: 0.7, OTHER: 1e-6}, 1e-6, True),
        ({NORM: 900}, 1e-6, False),
        ({NORM: 1e30}, 1e-6, False),
        ({NORM: math.nan}, 1e-6, False),
        ({NORM: 0.7, OTHER: 0.2}, 1e-6, False),  # the worst tensor is the predicted one, and another is wrong too
        ({NORM: 0.7}, 500, False),  # of the usual size, but more is wrong than the missing sum
        ({NORM: 0.7}, None, False),
    ],
)
def test_a_wrong_gradient_is_known_only_in_its_tensors_and_its_size(errors, summed, known):
    recorded = {} if summed is None else {"distance-from-known-error": summed}
    failure = measured(recorded, gradients={Place(name): error for name, error in errors.items()})
    assert BY_ID["megatron-out-norm-gradient"].predicts(failure) is known


@pytest.mark.parametrize(("sequences", "known"), [((1, 3), True), ((0, 1), False)])
def test_a_leak_is_known_only_in_the_later_sequences(sequences, known):
    errors = {Place(sequence=number, token=0): 0.1 + number for number in sequences}
    failure = measured({"distance-from-known-error": 1e-5}, log_probs_with_boundaries=errors)
    assert BY_ID["verl-packed-state-leak"].predicts(failure) is known


@pytest.mark.parametrize(
    ("count", "cast_to", "known"), [(5, "bfloat16", True), (5, None, False), (6, "bfloat16", False)]
)
def test_a_cast_is_known_only_with_the_values_of_that_cast(count, cast_to, known):
    findings = [Finding(str(number), MismatchKind.CAST, rank=1, round=1, cast_to=cast_to) for number in range(count)]
    assert BY_ID["verl-mooncake-casts"].predicts(Failure(findings)) is known


@pytest.mark.parametrize(
    ("kind", "origin", "known"),
    [
        ("RuntimeError", "verl/utils/megatron/tensor_parallel.py:backward", True),
        ("RuntimeError", "megatron/core/pipeline_parallel/schedules.py:backward_step", False),
        ("ValueError", "verl/utils/megatron/tensor_parallel.py:backward", False),
    ],
)
def test_an_exception_is_known_only_by_its_class_and_origin(kind, origin, known):
    failure = Failure([Thrown(Raise(kind, origin), "a variable has been modified by an inplace operation")])
    assert BY_ID["verl-chunked-entropy-backward"].predicts(failure) is known


@pytest.mark.parametrize(("found", "known"), [("A2", True), ("A3", False)])
def test_a_wrong_value_is_known_only_as_that_value(found, known):
    failure = Failure([Mismatch("verl calls 'Ascend910B' A2", generation=found)])
    assert BY_ID["verl-first-generation-910b"].predicts(failure) is known


def test_a_defect_that_stops_a_node_is_recognised_in_any_check():
    raised = Raise("ValueError", "verl/utils/device.py:get_npu_versions")
    failure = Failure([Thrown(raised, "invalid literal for int() with base 10: '4-5'")])
    assert resembled(DEFECTS, failure).id == "verl-card-1-without-a-list"
    assert identify(DEFECTS, PACKED, failure, verl("0.9.1")) is None


@pytest.mark.parametrize(("version", "named"), [("0.8.0", True), ("0.9.0.dev", True), ("0.10.0.dev", False)])
def test_a_packed_regression_on_main_is_not_the_old_defect(version, named):
    failure = measured(log_probs={Place(sequence=1): 0.5}, gradients={Place(OTHER): 0.5})
    assert (identify(DEFECTS, PACKED, failure, verl(version)) is BY_ID["verl-packed-without-boundaries"]) is named


def test_wrong_gradients_with_right_log_probs_are_no_leak():
    assert identify(DEFECTS, PACKED, measured(gradients={Place(OTHER): 0.5}), verl("0.8.0")) is None


@pytest.mark.parametrize("leaks", [False, True])
def test_a_stale_export_has_its_own_name_also_beside_a_leak(leaks):
    stale = {Place("model.language_model.layers.0.mlp.up_proj.weight"): 0.1}
    failure = measured(exported_weights=stale, log_probs={Place(sequence=1): 0.5 * leaks})
    names = [defect.id for defect in identify_all(DEFECTS, MERGED, failure, verl("0.8.0"))]
    assert names == ["verl-merged-lora-export-is-stale", *["verl-packed-without-boundaries"] * leaks]


@pytest.mark.parametrize(("version", "names"), [("0.9.0", ["verl-hccl-off-thread"]), ("0.9.1", [])])
def test_an_open_defect_beside_a_fixed_one_excuses_nothing(version, names):
    engine = "verl/checkpoint_engine/hccl_checkpoint_engine.py"
    crash = Thrown(
        Raise("AttributeError", f"{engine}:finalize"), "'PyHcclCommunicator' object has no attribute 'destroyComm'"
    )
    race = Thrown(Raise("Race", "vllm_ascend/pyhccl.py:broadcast"), "A write by HcclBroadcast")
    check = "transfer/test_hccl.py::test_hccl_rebuilds_its_group_on_request[a5]"
    assert [defect.id for defect in identify_all(DEFECTS, check, Failure([crash, race]), verl(version))] == names


def test_a_development_version_is_told_the_fix_that_it_lacks():
    """verl's main branch was 0.10.0.dev for six days before it got this fix of 0.9.1."""
    defect = BY_ID["verl-hccl-off-thread"]
    assert defect.present_in(verl("0.10.0.dev")) is None
    assert defect.present_in(verl("0.11.0.dev")) is False
    assert advice(defect, verl("0.9.0")).startswith("Move to verl 0.9.1")
    assert advice(defect, verl("0.10.0.dev")).startswith("This development version lacks the fix")

"""What only our model of the hardware says fails on the simulated device, and is reported on any other."""

import pytest
from planted_project import Pytest

from ascend_hil.evidence import Measure, Mismatch
from ascend_hil.lab.batches import CallResult as CaseOutcome
from ascend_hil.record.model import Difference, Outcome
from suites.runtime import test_collectives, test_tensors


def test_the_simulated_device_must_keep_to_the_model():
    with pytest.raises(Mismatch, match="bytes left: 512, where the simulated device has 0"):
        Measure(simulated_device=True).as_simulated("bytes left", 512, 0)
    measure = Measure(simulated_device=True)
    measure.at_most_as_simulated("held", 0.5, 0.1, unit="shards")
    assert measure.breaches()


def test_another_device_reports_a_figure_and_keeps_it():
    measure = Measure(simulated_device=False)
    measure.at_most_as_simulated("held", 0.5, 0.1, unit="shards")
    measure.at_most_as_simulated("freed", 0.05, 0.1, unit="shards")
    assert [each.value for each in measure.measurements] == [0.5, 0.05]
    assert (measure.breaches(), measure.differences) == ([], [Difference("held", "at most 0.1", "0.5 shards")])


def test_other_words_are_a_difference_but_a_missing_error_fails():
    measure, usable = Measure(simulated_device=False), {"sum_after_out_of_memory": CaseOutcome(1 << 20)}
    check = test_tensors.test_running_out_of_memory_raises_and_leaves_the_device_usable
    check(usable | {"allocation_past_the_limit": CaseOutcome(error="RuntimeError: no room")}, measure)
    assert [each.found for each in measure.differences] == ["RuntimeError: no room"]
    with pytest.raises(AssertionError, match="expected to raise"):
        check(usable | {"allocation_past_the_limit": CaseOutcome(None)}, measure)


@pytest.mark.parametrize(("name", "right"), [("bitwise_or", [5, 6, 7, 12]), ("strided", [6, 10])])
def test_a_call_that_the_model_refuses_may_work_but_never_be_wrong(name, right):
    case, measure = test_collectives.REFUSED[name][0], Measure(simulated_device=False)
    check = test_collectives.test_hccl_refuses_what_it_cannot_do
    check({case: [CaseOutcome(right)] * 2}, "a3", measure, name)
    assert measure.differences[0].found == "accepted"
    with pytest.raises(AssertionError, match="expected"):
        check({case: [CaseOutcome(right[::-1])] * 2}, "a3", measure, name)


@pytest.mark.slow
def test_a_run_on_the_vendors_torch_npu_records_the_difference_and_passes(project):
    as_the_vendors = {"PYTHONPATH": str(project / "vendor")}
    (project / "vendor").mkdir(exist_ok=True)
    (project / "vendor" / "as_vendor.py").write_text(
        "from ascend_hil.lab.lab import Lab\nLab.has_simulated_device = False\n"
    )
    done = Pytest(project, "-k", "guess_about", "-p", "as_vendor", on="a5", environment=as_the_vendors).finish()
    [check] = done.run.checks
    assert (done.status, check.outcome) == (0, Outcome.PASSED)
    assert check.differences == (Difference("bytes left", "0", "512"),)
    assert "bytes left: 512, where the simulated device has 0" in done.output

"""However a rank ends, the record is true, the run goes on, and nothing is left."""

import pytest
from planted_project import Pytest

from ascend_hil.record.model import Fault, Outcome


@pytest.fixture(
    scope="module", params=["found", *(pytest.param(it, marks=pytest.mark.slow) for it in ("simulated", "spawned"))]
)
def ended(request):
    on = None if request.param == "simulated" else "a5"
    project = request.getfixturevalue("project" if on else "project_with_torch")
    spawn = ["--spawn"] if request.param == "spawned" else []
    done = Pytest(project, "-m", "a5", "-k", "ends or defect or last", "--devices=5,2-3", *spawn, on=on).finish()
    assert done.run.start_method == ("spawn" if spawn else "fork"), done.output
    return done


def logs(ended, check):
    return {log.name: (ended.folder / log.path).read_text() for log in check.logs}


def test_the_run_goes_on_and_leaves_nothing(ended):
    assert ended.status == 1, ended.output
    assert ended.check("test_last[a5]").outcome is Outcome.PASSED
    assert ended.run.complete
    assert ended.leftovers() == []


def test_a_simulated_node_is_recorded_as_simulated_by_either_route(ended):
    assert [node.simulated for node in ended.run.nodes] == [True]
    assert not any(check.hardware for check in ended.run.checks)
    assert "SIMULATED" in ended.output.splitlines()[0]
    assert "simulated" in "".join(ended.output.splitlines()[-4:])


def test_ranks_get_only_the_given_devices_and_ports_of_their_own(ended):
    check = ended.check("test_ends_well[a5]")
    assert check.outcome is Outcome.PASSED, check.message
    assert [use.logical_ids for use in check.device_uses] == [(2, 3)]
    for fact in ("'npu:1'", "'2,3'", "'62128-62191'", "'RANK': '1'"):
        assert fact in check.observations["rank 1"]


def test_the_earliest_error_comes_first(ended):
    check = ended.check("test_ends_raising[a5]")
    assert (check.outcome, check.message) == (Outcome.FAILED, "rank 1 raised ValueError: the first error")
    assert check.traceback.startswith("--- rank 1 ---")
    assert logs(ended, check)["output of rank 1"] == "rank 1 was here\n"


def test_a_segfault_is_a_crash_with_its_stack(ended):
    check = ended.check("test_ends_segfaulting[a5]")
    assert check.outcome is Outcome.CRASHED
    assert check.message.startswith("rank 1 was killed by signal 11")
    assert "in segfault" in check.traceback


def test_a_hang_times_out_with_its_stack(ended):
    check = ended.check("test_ends_hanging[a5]")
    assert check.outcome is Outcome.TIMED_OUT
    assert "in hang_here" in check.traceback


def test_a_flood_keeps_its_start_and_end(ended):
    output = logs(ended, ended.check("test_ends_flooding[a5]"))["output of rank 0"]
    assert output.startswith("the first line")
    assert output.endswith("the last line\n")
    assert len(output) < 300_000


def test_a_failure_carries_cann_errors_and_npu_smi(ended, request):
    attached = logs(ended, ended.check("test_ends_with_a_cann_log[a5]"))
    assert attached["CANN errors"] == "[ERROR] RUNTIME(1,python):2026-01-01 aicore timeout"
    if "simulated" not in request.node.name:
        assert "Ascend950DT" in attached["npu-smi before"]
        assert "Ascend950DT" in attached["npu-smi after"]


def test_a_tensor_cannot_bring_torch_into_pytest(ended):
    check = ended.check("test_ends_with_a_tensor[a5]")
    assert (check.outcome, check.fault) == (Outcome.ERROR, Fault.HARNESS)
    assert "return plain data" in check.message


def test_a_moved_api_is_one_error(ended):
    first, second = ended.check("moved_api[a5-one]"), ended.check("moved_api[a5-two]")
    assert (first.outcome, second.outcome) == (Outcome.ERROR, Outcome.NOT_RUN)
    assert "No module named 'verl.moved'" in first.message


@pytest.mark.parametrize(("name", "words"), [("short_of_devices", "needs 9 devices"), ("without_hardware", "lab node")])
def test_a_skip_has_its_reason(ended, name, words):
    check = ended.check(f"test_ends_{name}[a5]")
    assert check.outcome is Outcome.SKIPPED
    assert words in check.message


@pytest.mark.parametrize(
    ("case", "outcome", "defect"),
    [
        ("open", Outcome.KNOWN_DEFECT, "open-leak"),
        ("open-and-more", Outcome.FAILED, None),
        ("other", Outcome.FAILED, None),
        ("nan", Outcome.FAILED, None),
        ("fixed", Outcome.FAILED, "fixed-ack"),
        ("gone", Outcome.PASSED, None),
    ],
)
def test_a_known_defect_excuses_only_itself(ended, case, outcome, defect):
    check = ended.check(f"test_defect[a5-{case}]")
    assert (check.outcome, check.defect) == (outcome, defect)


def test_a_failure_resembles_only_a_defect_of_other_versions_that_predicts_all_of_it(ended):
    found = [ended.check(f"test_defect[a5-{case}]").resembles for case in ("other", "open-and-more", "open")]
    assert found == [("future-loss",), (), ()]


def test_fixed_and_vanished_defects_are_said(ended):
    assert ended.check("test_defect[a5-fixed]").message.startswith("Move to verl 2.0")
    assert ended.check("test_defect[a5-gone]").no_longer_reproduces == ("open-leak",)

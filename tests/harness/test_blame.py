"""A failed runtime check takes the blame for the failures that it explains, and for no others."""

import dataclasses
import itertools
import json
import shutil

import pytest
from planted_project import PLANTED, Pytest, copy_project

from ascend_hil.plugin.blame import ExplainedChecks, Reliance, reassigned
from ascend_hil.record.model import Check, DeviceUse, Fault, Needs, Outcome, Raise

SUM = "suites/runtime/test_collectives.py::test_sum[a5]"
COMPUTES = "suites/runtime/test_tensors.py::test_computes[a5]"


def raised_in(name):
    return Raise("AssertionError", name.rpartition("::")[2])


def entry(name, outcome="failed", devices=2, explains=(), has_ranks=True, **changes):
    name = name if "::" in name else f"suites/fsdp/test_training.py::{name}"
    fault = None if outcome == "passed" else Fault.SUBJECT
    fields = {"needs": Needs(devices), "outcome": Outcome(outcome), "fault": fault, "raised": raised_in(name)} | changes
    check = Check(name, "", "", "a5", name.split("/")[1], "quick")
    return dataclasses.replace(check, **fields), Reliance(has_ranks, explains)


def collectives(outcome="failed", **changes):
    return entry(SUM, outcome, explains=(ExplainedChecks(("fsdp/*",), devices=2),), **changes)


DEVICE = entry(COMPUTES, devices=1, explains=(ExplainedChecks(("*",)),))
ON_ONE = (DeviceUse("host", (0,), 0.0, 1.0),)
CASES = {
    "collectives fail": ([collectives(), entry("step"), entry("one", "passed", 1)], SUM),
    "a hang": ([collectives("timed_out"), entry("step", "timed_out")], SUM),
    "another failure on one device": ([collectives(), entry("step"), entry("other", devices=1)], SUM),
    "the deeper cause": ([collectives(), DEVICE, entry("step")], COMPUTES),
    "collectives pass": ([collectives("passed"), entry("step")], None),
    "an unmarked runtime check": ([entry(SUM), entry("step")], None),
    "a runtime check that could not judge": ([collectives("error", fault=Fault.ENVIRONMENT), entry("step")], None),
    "a runtime check with a known defect": ([collectives("known_defect", defect="x"), entry("step")], None),
    "another generation": ([collectives(generation="a2"), entry("step")], None),
    "another area": ([collectives(), entry("suites/ipc/test_live.py::step")], None),
    "one device": ([collectives(), entry("step", devices=1)], None),
    "one of the two that it may use": ([collectives(), entry("step", device_uses=ON_ONE)], None),
    "no ranks": ([DEVICE, entry("step", has_ranks=False)], None),
    "a fixed defect": ([collectives(), entry("step", defect="fixed")], None),
    "most siblings pass": ([collectives(), entry("step"), entry("b", "passed"), entry("c", "passed")], None),
    "the same failure on one device": (
        [collectives(), entry("step"), entry("one", devices=1, raised=raised_in("step"))],
        None,
    ),
}


@pytest.mark.parametrize(("entries", "cause"), CASES.values(), ids=CASES)
def test_the_cause_of_a_failed_step_in_any_order(entries, cause):
    for ordered in itertools.permutations(entries):
        checks = reassigned(ordered)
        [step] = [check for check in checks if check.id.endswith("::step")]
        assert (step.explained_by, step.fault) == (cause, Fault.ENVIRONMENT if cause else Fault.SUBJECT)
        assert [check.outcome for check in checks] == [check.outcome for check, _ in ordered]


@pytest.mark.slow
def test_a_node_whose_all_reduce_is_wrong_is_one_cause_everywhere(tmp_path):
    project = copy_project(tmp_path)
    (area := project / "suites" / "fsdp").mkdir()
    (area / "__init__.py").touch()
    shutil.copy(PLANTED / "steps.py", area)
    hccl = project / "mocks" / "site" / "torch_npu" / "_hccl" / "replay.py"
    hccl.write_text(f"{hccl.read_text()}\n\ndef _deliver(*_):\n    pass\n")  # no result reaches its tensor

    done = Pytest(project, "suites/runtime/sums.py", "suites/fsdp/steps.py", "-n2", "--shuffle=1", on="a5").finish()

    cause = done.check("test_ranks_add_up[a5]")
    assert done.status == 1
    assert {check.id.partition("::")[2]: (check.fault, check.explained_by) for check in done.run.checks} == {
        "test_ranks_add_up[a5]": (Fault.ENVIRONMENT, None),
        "test_gradients[a5]": (Fault.ENVIRONMENT, cause.id),
        "test_loss[a5]": (Fault.ENVIRONMENT, cause.id),
        "test_verl_is_wrong_on_one_device[a5]": (Fault.SUBJECT, None),
    }, done.output
    told = f"2 failures in fsdp are explained by {cause.id}"
    summary = done.output.partition("Failures:")[2]
    assert told in summary
    assert "test_gradients" not in summary
    assert "test_verl_is_wrong_on_one_device" in summary
    assert told in (done.folder / "index.html").read_text()
    results = [json.loads(path.read_text()) for path in (done.folder / "allure-results").glob("*-result.json")]
    assert sum({"name": "cause", "value": cause.id} in result["labels"] for result in results) == 2


def test_a_malformed_marker_is_refused(project):
    source = (PLANTED / "sums.py").read_text().replace('explains("fsdp/*", devices=2)', "explains(devices=2)")
    (project / "suites" / "runtime" / "malformed.py").write_text(source)
    done = Pytest(project, "suites/runtime/malformed.py", "--collect-only").finish()
    assert done.status == pytest.ExitCode.USAGE_ERROR
    assert 'write @pytest.mark.explains("fsdp/*", devices=2)' in done.output

"""Allure's results say what the record says."""

import dataclasses
import json

import pytest
from new_python import python

from ascend_hil.errors import Cause, Excuse
from ascend_hil.record.model import AttachedFile, Log, Outcome, Step
from ascend_hil.record.store import load_run
from ascend_hil.report.allure_results import allure_result, export, reconcile
from tools.sample_runs import lab_run, simulated_run, with_result


def results(folder):
    return [json.loads(path.read_text()) for path in folder.glob("*-result.json")]


def step_result(folder):
    (found,) = (result for result in results(folder) if "step" in result["fullName"])
    return found


@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        ("interrupted", "broken"),
        ("crashed", "broken"),
        ("not_run", "broken"),
        ("not_covered", "broken"),
        ("skipped", "broken"),
        ("known_defect", "failed"),
    ],
)
def test_a_false_pass_is_corrected_and_missing_results_are_added(tmp_path, outcome, status):
    run = with_result(lab_run("a5"), "step", Outcome(outcome))
    folder = tmp_path / "allure-results"
    folder.mkdir()
    labels = [{"name": "check", "value": run.checks[3].id}, {"name": "attempt", "value": "1"}]
    stdout = {"name": "stdout", "source": "1-attachment.txt", "type": "text/plain"}
    (folder / "1-result.json").write_text(json.dumps({"status": "passed", "labels": labels, "attachments": [stdout]}))
    (folder / "2-result.json").write_text('{"status": "passed", "cut')
    for _ in range(2):
        reconcile(run, tmp_path)
        assert sorted(result["fullName"] for result in results(folder)) == sorted(check.id for check in run.checks)
        assert (step_result(folder)["status"], step_result(folder)["attachments"]) == (status, [stdout])
        assert step_result(folder)["statusDetails"]["message"].lower() == outcome.replace("_", " ")


@pytest.mark.slow
def test_a_real_run_leaves_one_result_for_each_attempt_and_copies_them_to_alluredir(tmp_path):
    selection = ["suites/ipc/test_short_circuit.py", "-m", "a5", "--node=sim", "--repeat=2", "-p", "no:cacheprovider"]
    folders = [f"--run-dir={tmp_path / 'run'}", f"--alluredir={tmp_path / 'copy'}"]
    python("-m", "pytest", *selection, *folders)
    written, checks = results(tmp_path / "run" / "allure-results"), load_run(tmp_path / "run").checks
    assert sorted((each["fullName"], each["status"]) for each in written) == sorted((c.id, "passed") for c in checks)
    assert len({each["historyId"] for each in results(tmp_path / "copy")}) == len(checks)


def test_no_two_attempts_generations_or_kinds_of_node_share_a_history():
    fake, real = simulated_run(), lab_run("a5")
    fake.checks += [dataclasses.replace(check, attempt=2) for check in fake.checks]
    ids = [allure_result(run, c).historyId for run in (fake, real) for c in run.checks if not c.needs.mocked]
    assert len(set(ids)) == len(ids)


def test_logs_are_attached_only_from_inside_the_run(tmp_path):
    folder, out = tmp_path / "run", tmp_path / "out"
    for made in (folder, out):
        made.mkdir()
    (tmp_path / "private").write_text("the reader's own file")
    (folder / "rank.log").write_text("step 1")
    (folder / "link").symlink_to(tmp_path / "private")
    logs = tuple(Log(path, path) for path in ("rank.log", "../private", str(tmp_path / "private"), "link", "gone"))
    run = with_result(lab_run("a5"), "step", Outcome.FAILED, logs=logs)
    reconcile(run, folder)
    export([(run, folder)], "a5", out)
    assert [attached["name"] for attached in step_result(folder / "allure-results")["attachments"]] == ["rank.log"]
    plot, log = step_result(out)["attachments"]
    assert (plot["type"], (out / log["source"]).read_text()) == ("image/svg+xml", "step 1")


def test_a_defect_brings_its_link_unless_that_is_no_web_address():
    run = with_result(lab_run("a5"), "step", Outcome.KNOWN_DEFECT, defect="crash")
    assert [link.url for link in allure_result(run, run.checks[3]).links] == ["https://example.org/1"]
    run.defects = (dataclasses.replace(run.defects[1], link="javascript:alert(1)"),)
    assert allure_result(run, run.checks[3]).links == []


def test_no_result_is_marked_known_since_allure_would_leave_it_out_of_the_ring(tmp_path):
    reconcile(with_result(lab_run("a5"), "step", Outcome.KNOWN_DEFECT, defect="crash"), tmp_path)
    assert "known" not in step_result(tmp_path / "allure-results")["statusDetails"]


@pytest.mark.parametrize(("cause", "status"), [(Cause.NOT_IN_STACK, "skipped"), (Cause.RELEASE_TOO_OLD, "broken")])
def test_only_a_check_with_nothing_to_judge_is_left_out_of_the_rate(cause, status):
    run = with_result(lab_run("a5"), "step", Outcome.NOT_APPLICABLE, excuse=Excuse(cause))
    assert allure_result(run, run.checks[3]).status == status


@pytest.mark.parametrize(
    ("changes", "doubt", "said"),
    [
        ({}, "", None),
        ({}, "3 checks are missing", "3 checks"),
        ({"complete": False}, "", "incomplete"),
        ({"errors": ("no import",)}, "", "no import"),
    ],
)
def test_results_are_all_good_only_if_the_run_is(tmp_path, changes, doubt, said):
    run = lab_run("a5", **changes)
    run.checks = [dataclasses.replace(check, outcome=Outcome.PASSED) for check in run.checks]
    export([(run, tmp_path)], "a5", tmp_path / "out", doubt)
    others = [each["statusDetails"]["message"] for each in results(tmp_path / "out") if each["status"] != "passed"]
    assert [said in message for message in others] == ([True] if said else [])


def test_steps_and_attachments_of_a_damaged_record_still_render(tmp_path):
    steps = (Step("its own parent", 0, 0), Step("\ud800", 0, 99), *(Step("deep", 0, n) for n in range(1, 900)))
    outside = (AttachedFile("private", "../private.log", "text/plain", step=5000),)
    (tmp_path / "private.log").write_text("the reader's own file")
    run = with_result(lab_run("a5"), "step", Outcome.PASSED, steps=steps, attachments=outside)
    export([(run, tmp_path / "run")], "a5", tmp_path / "out")
    found = step_result(tmp_path / "out")
    assert json.dumps(found).count('"deep"') == 899
    assert "left out" in (tmp_path / "out" / found["attachments"][-1]["source"]).read_text()

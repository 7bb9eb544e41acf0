"""Allure's results say what the record says."""

import dataclasses
import json
import subprocess
import sys

import pytest

from ascend_hil.paths import root
from ascend_hil.record.model import Log, Outcome
from ascend_hil.record.store import load_run
from ascend_hil.report.allure_check import allure_result
from ascend_hil.report.allure_results import export, reconcile
from tools.sample_runs import lab_run, simulated_run, with_result


def results(folder):
    return [json.loads(path.read_text()) for path in folder.glob("*-result.json")]


def step_result(folder):
    (found,) = (result for result in results(folder) if "step" in result["fullName"])
    return found


@pytest.mark.parametrize(
    ("outcome", "status"),
    [("interrupted", "broken"), ("crashed", "broken"), ("not_run", "unknown"), ("known_defect", "skipped")],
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


def test_a_real_run_leaves_one_result_for_each_attempt_and_copies_them_to_alluredir(tmp_path):
    selection = ["suites/ipc/test_short_circuit.py", "-m", "a5", "--node=sim", "--repeat=2", "-p", "no:cacheprovider"]
    folders = [f"--run-dir={tmp_path / 'run'}", f"--alluredir={tmp_path / 'copy'}"]
    done = subprocess.run([sys.executable, "-m", "pytest", *selection, *folders], cwd=root(), capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    written, checks = results(tmp_path / "run" / "allure-results"), load_run(tmp_path / "run").checks
    assert sorted((each["fullName"], each["status"]) for each in written) == sorted((c.id, "passed") for c in checks)
    assert len({each["historyId"] for each in results(tmp_path / "copy")}) == len(checks)


def test_no_two_attempts_generations_or_kinds_of_node_share_a_history():
    fake, real = simulated_run(), lab_run("a5")
    fake.checks += [dataclasses.replace(check, attempt=2) for check in fake.checks]
    ids = [allure_result(run, c)["historyId"] for run in (fake, real) for c in run.checks if not c.needs.mocked]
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
    export(run, folder, [(check, 1) for check in run.checks], out)
    assert [attached["name"] for attached in step_result(folder / "allure-results")["attachments"]] == ["rank.log"]
    plot, log = step_result(out)["attachments"]
    assert (plot["type"], (out / log["source"]).read_text()) == ("image/svg+xml", "step 1")


def test_a_defect_brings_its_link_unless_that_is_no_web_address():
    run = with_result(lab_run("a5"), "step", Outcome.KNOWN_DEFECT, defect="crash")
    assert [link["url"] for link in allure_result(run, run.checks[3])["links"]] == ["https://example.org/1"]
    run.defects = (dataclasses.replace(run.defects[1], link="javascript:alert(1)"),)
    assert allure_result(run, run.checks[3])["links"] == []

"""allure-pytest's options, steps and attachments in a run."""

import json

import pytest
from planted_project import Pytest

from ascend_hil.cli import main
from ascend_hil.record.archive import unpack_archive
from ascend_hil.report.allure_results import export

PICTURE = b"\x89PNG\r\n\x1a\n\xff"
WITH_STEPS = f"""
import allure, pytest

@allure.step("log in")
def log_in(password):
    allure.attach("HF_TOKEN=hf_0123456789abcdefghijklmn", "settings")

@pytest.mark.level("quick")
def test_with_steps(tmp_path):
    with allure.step("outer"):
        log_in("s3cr3t-argument")
        allure.attach({PICTURE!r}, "picture", allure.attachment_type.PNG)
    (tmp_path / "dump.pt").write_bytes(b"\\xff s3cr3t-dump")
    allure.attach.file(tmp_path / "dump.pt")
    with allure.step("compare"):
        assert 1 == 2

def test_of_another_severity():
    pass
"""


def attachments(folder):
    [result] = folder.glob("*-result.json")
    return {
        a["name"]: (folder / a["source"]).read_text() for a in json.loads(result.read_text()).get("attachments", [])
    }


def test_what_a_check_prints_is_attached_unless_that_is_turned_off(project, tmp_path):
    arguments = ["-m", "a5", "-k", "prints", f"--alluredir={tmp_path}"]
    (tmp_path / "notes.txt").touch()
    Pytest(project, *arguments).finish()
    assert attachments(tmp_path) == {"stdout": "from the check\n"}

    Pytest(project, *arguments, "--allure-no-capture", "--clean-alluredir").finish()
    assert attachments(tmp_path) == {}
    assert (tmp_path / "notes.txt").exists()


@pytest.fixture(scope="module")
def with_steps(project):
    (project / "suites" / "runtime" / "with_steps.py").write_text(WITH_STEPS)
    return Pytest(project, "suites/runtime/with_steps.py", "-m", "a5", "-n1", "--allure-severities=critical").finish()


def tree(item, folder):
    """Each step's name and status, with what is in it."""
    steps = {f"{step['name']}: {step['status']}": tree(step, folder) for step in item.get("steps", [])}
    return steps | {each["name"]: (folder / each["source"]).read_bytes() for each in item.get("attachments", [])}


def only_result(folder):
    [result] = folder.glob("*-result.json")
    return tree(json.loads(result.read_text()), folder)


def test_steps_and_attachments_reach_the_results_of_the_checks_that_allures_option_selects(with_steps):
    assert only_result(with_steps.folder / "allure-results") == {
        "outer: passed": {"log in: passed": {"settings": b"HF_TOKEN=hf_0123456789abcdefghijklmn"}, "picture": PICTURE},
        "compare: failed": {},
        "dump.pt": b"\xff s3cr3t-dump",
    }


@pytest.mark.parametrize("anonymous", [False, True])
def test_they_travel_in_an_archive_but_for_what_cannot_be_cleaned(with_steps, tmp_path, anonymous):
    archive, unpacked = tmp_path / "run.zip", tmp_path / "unpacked"
    assert main(["pack", str(with_steps.folder), "-o", str(archive), *(["--anonymous"] if anonymous else [])]) == 0
    export([(unpack_archive(archive, unpacked), unpacked)], "a5", tmp_path / "page")
    found = only_result(tmp_path / "page")
    assert found["outer: passed"]["log in: passed"] == {"settings": b"HF_TOKEN=[removed]"}
    assert (found["outer: passed"]["picture"] == PICTURE) is not anonymous
    assert b"left out" in found["dump.pt"]
    assert not any(b"s3cr3t-dump" in path.read_bytes() for path in unpacked.rglob("*.*"))


def test_the_arguments_of_a_step_are_not_kept(with_steps):
    assert "s3cr3t-argument" not in repr(with_steps.run.checks[0].steps)

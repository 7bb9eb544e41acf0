"""allure-pytest's options work without it."""

import json

from planted_project import Pytest


def attachments(folder):
    [result] = folder.glob("*-result.json")
    return {a["name"]: (folder / a["source"]).read_text() for a in json.loads(result.read_text())["attachments"]}


def test_what_a_check_prints_is_attached_unless_that_is_turned_off(project, tmp_path):
    arguments = ["-m", "a5", "-k", "prints", f"--alluredir={tmp_path}"]
    (tmp_path / "notes.txt").touch()
    Pytest(project, *arguments).finish()
    assert attachments(tmp_path) == {"stdout": "from the check\n"}

    Pytest(project, *arguments, "--allure-no-capture", "--clean-alluredir").finish()
    assert attachments(tmp_path) == {}
    assert (tmp_path / "notes.txt").exists()

"""What commit f95e8d2 wrote must open whole. Never regenerate these files: labs keep records for years.

They are simulated runs on a verl that misnames the 950PR. Only their paths were replaced before `pack --anonymous`.
"""

import json
import re
import zipfile
from pathlib import Path

import pytest
from markupsafe import escape
from test_record_format import assert_holds

from ascend_hil.cli import main
from ascend_hil.record.sources import open_run
from ascend_hil.report import allure_tool
from ascend_hil.validation import to_json

DATA = Path(__file__).parent / "data" / "version-2"
STORED = ["run", "run.zip", "review.zip", "recipe.zip"]
ON_THAT_DAY = ["--as-of=2026-12-30", f"--policy={DATA / 'policy.toml'}"]


def stored_record(name):
    folder = zipfile.Path(DATA / name) if name.endswith(".zip") else DATA / name
    return json.loads((folder / "run.json").read_text(encoding="utf-8"))


def failures(name):
    return [check for check in stored_record(name)["checks"] if check["outcome"] == "failed"]


@pytest.mark.parametrize("name", STORED)
def test_every_stored_value_is_read(name):
    stored, loaded = stored_record(name), to_json(open_run(DATA / name))
    assert stored.pop("format_version") == 2
    assert_holds(loaded, stored)


@pytest.mark.parametrize("name", STORED)
def test_report_shows_the_failure(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # the index needs no Allure
    monkeypatch.setattr(allure_tool, "_home", lambda: tmp_path / "allure")
    assert main(["report", str(DATA / name), "-o", str(tmp_path)]) == 0
    assert str(escape(failures(name)[0]["message"][:40])) in (tmp_path / "index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", STORED)
def test_gate_names_every_failure(name, capsys):
    assert main(["gate", str(DATA / name), *ON_THAT_DAY, "--json"]) == 1
    printed = capsys.readouterr().out
    assert json.loads(printed)["verdict"] == "fail"
    assert all(check["id"] in printed for check in failures(name))


@pytest.mark.parametrize("name", ["review.zip", "recipe.zip"])
def test_diff_names_every_new_failure(name, capsys):
    assert main(["diff", str(DATA / "run"), str(DATA / name), "--json"]) == 0
    found = json.dumps(json.loads(capsys.readouterr().out)["new_failures"])
    assert all(check["id"] in found for check in failures(name))


def test_the_folder_and_its_archive_do_not_differ(capsys):
    assert main(["diff", str(DATA / "run"), str(DATA / "run.zip"), "--json"]) == 0
    assert not any(value for value in json.loads(capsys.readouterr().out).values() if isinstance(value, list))


def test_the_drafted_waivers_excuse_every_failure_and_defect_once_they_are_signed(tmp_path, capsys):
    gate = ["gate", str(DATA / "run.zip"), *ON_THAT_DAY, "--json"]
    drafts, signed = DATA / "drafted-waivers.toml", tmp_path / "waivers.toml"
    assert main([*gate, f"--waivers={drafts}"]) == 2
    signed.write_text(re.sub(r'(owner|reason) = ""', r'\1 = "release-team"', drafts.read_text()))
    main([*gate, f"--waivers={signed}"])
    decision = json.loads(capsys.readouterr().out)
    assert len(decision["policy"]["waiver"]) == 13
    assert decision["verdict"] in ("pass with waivers", "too little evidence")  # checks added since have no waiver

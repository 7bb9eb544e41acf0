"""`ascend-hil report` where Allure is absent or broken."""

import pytest

from ascend_hil.cli import main
from ascend_hil.report import allure_tool
from tools.sample_runs import lab_run, saved, simulated_run


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The only folder on PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(allure_tool, "_home", lambda: tmp_path / "tools" / "allure")

    def add(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return add


@pytest.mark.parametrize(
    ("scripts", "cause"),
    [
        ({}, "Node is not on PATH"),
        ({"node": "echo v16.20.0"}, "Node v16.20.0 is too old"),
        ({"node": "echo v22.1.0"}, "npm is not on PATH"),
        ({"node": "echo v22.1.0", "npm": "echo no network >&2; exit 1"}, "no network"),
    ],
)
def test_without_allure_the_index_succeeds_and_a_line_says_what_to_run(tmp_path, capsys, programs, scripts, cause):
    for name, script in scripts.items():
        programs(name, script)
    folder = saved(simulated_run(), tmp_path / "my run")
    assert main(["report", "--install-allure", str(folder)]) == 0
    *answer, advice, index = capsys.readouterr().out.splitlines()
    assert answer[1].startswith("May this be merged? Not fully checked. Policy ci")
    assert cause in advice
    assert advice.endswith(f"ascend-hil report --install-allure '{folder}'")
    assert index == str(folder / "index.html")
    assert "a5.html" not in (folder / "index.html").read_text()
    assert main(["report", "--install-allure", str(folder), "-o", str(tmp_path), "--lang=zh"]) == 0
    assert f"'{folder}' -o {tmp_path} --lang zh\n" in capsys.readouterr().out
    assert not list(tmp_path.glob("tools/*"))


def test_a_broken_allure_is_an_error_that_leaves_the_index(tmp_path, capsys, programs, monkeypatch):
    programs("allure", "echo out of memory >&2; exit 134")
    monkeypatch.setattr(allure_tool, "command", lambda: ["allure"])
    folder = saved(simulated_run(), tmp_path / "run")
    assert main(["report", str(folder)]) == 2
    assert "out of memory" in capsys.readouterr().err
    assert (folder / "index.html").is_file()


def test_archives_are_reported_beside_the_first_and_under_release(tmp_path, programs):
    for name in ("a2", "a5"):
        main(["pack", str(saved(lab_run(name), tmp_path / name)), "-o", str(tmp_path / f"{name}.zip")])
    assert main(["report", str(tmp_path / "a2.zip"), str(tmp_path / "a5.zip")]) == 0
    page = (tmp_path / "a2-report" / "index.html").read_text()
    assert all(text in page for text in ("Policy release", "A2, hardware", "A5, hardware"))
    assert "was simulated" not in page

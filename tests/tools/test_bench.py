import sys

from tools.bench import __main__ as bench
from tools.bench import timing


def test_a_command_that_fails_is_reported_with_its_log(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(timing, "_LOGS", tmp_path)
    monkeypatch.setattr(timing, "adopt_orphans", lambda: None)
    monkeypatch.setattr(timing, "wait_for_children", lambda seconds: None)
    monkeypatch.setattr(bench, "IMPORT", (sys.executable, "-c", "raise SystemExit('no verl')"))
    assert bench.main("job") == 1
    [log] = tmp_path.iterdir()
    assert log.read_text() == "no verl\n"
    assert f"ended with status 1. Its output is in {log}" in capsys.readouterr().err

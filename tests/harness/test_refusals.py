"""Bad input is one line with its cause and remedy, a non-zero exit, and no run."""

import os
import socket
import tempfile

import pytest
from planted_project import Pytest

from ascend_hil.cli import main

REFUSALS = {
    "unknown-profile": (["--node=a4"], None, ["a4", "a2, "]),
    "folder-without-verl": (["--verl=."], None, ["has no verl/__init__.py", "checkout"]),
    "unknown-stack": (["--stack=newest"], None, ["newest", "pinned"]),
    "marker-selects-nothing": (["-m", "a5 and a2"], None, ["selects no check", "identity"]),
    "marker-selects-nothing-with-workers": (["-m", "ipc", "-n1"], None, ["-m 'ipc' selects no check"]),
    "malformed-marker-with-workers": (["-m", "a5 and", "-n1"], None, ["a5 and", "Join markers"]),
    "above-the-level": (["-k", "is_long"], None, ["--level full"]),
    "other-generation-than-the-profile": (["--node=a3", "-m", "a5"], None, ["is A3", "for A5"]),
    "other-generation-than-the-node": (["-m", "a5"], "a2", ["is A2", "for A5"]),
    "real-without-ascend": (["--node=real"], None, ["--node real", "no torch_npu"]),
    "real-on-a-simulated-node": (["--node=real"], "a5", ["--node real", "simulated"]),
    "failing-npu-smi": ([], "a2-dcmi-failure", ["npu-smi", "dcmi"]),
    "other-chip": ([], "310p", ["Ascend310P3", "none of A2, A3 and A5"]),
    "other-chip-as-profile": (["--node=310p"], None, ["none of A2, A3 and A5"]),
    "devices-that-the-node-lacks": (["--devices=8-11"], "a5", ["8-11", "has 0-7"]),
    "devices-that-the-profile-lacks": (["--devices=8-11", "-m", "a5", "-n1"], None, ["8-11", "has 0-7"]),
    "unreadable-devices": (["--devices=npu0"], None, ["'npu0'", "8-11"]),
    "no-free-device": (["--devices=1"], "a2-busy", ["no device", "busy"]),
    "missing-model": (["--model=nowhere"], None, ["nowhere"]),
    "unwritable-run-folder": (["--run-dir=/proc/run"], None, ["cannot write", "--run-dir"]),
    "ray-that-would-start-a-cluster": (["--ray=local"], None, ["HOST:PORT"]),
}


def assert_refused(done, words):
    errors = [line for line in done.output.splitlines() if line.startswith("ERROR")]
    assert done.status == pytest.ExitCode.USAGE_ERROR, done.output
    assert len(errors) == 1, done.output
    assert all(word in errors[0] for word in words), errors[0]
    assert "Traceback" not in done.output
    assert not done.folder.exists()
    assert done.leftovers() == []


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(project, case):
    arguments, on, words = REFUSALS[case]
    assert_refused(Pytest(project, *arguments, on=on).finish(), words)


def test_a_ray_that_does_not_answer_is_refused(project):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # it does not listen
        done = Pytest(project, f"--ray=127.0.0.1:{silent.getsockname()[1]}").finish()
    assert_refused(done, ["nothing answers", "ray start"])


def test_a_missing_compiler_is_refused(project, tmp_path):
    environment = {"CXX": "no-such-compiler", "ASCEND_HIL_CACHE": str(tmp_path)}
    assert_refused(Pytest(project, environment=environment).finish(), ["compiler"])


def test_devices_outside_the_mask_are_refused(project):
    done = Pytest(project, "--devices=0", on="a5", environment={"ASCEND_RT_VISIBLE_DEVICES": "4,5"}).finish()
    assert_refused(done, ["has 4-5 within ASCEND_RT_VISIBLE_DEVICES"])


def test_a_trace_of_ascend_is_never_simulated_over(project, tmp_path):
    (tmp_path / "npu-smi").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "npu-smi").chmod(0o755)
    done = Pytest(project, environment={"PATH": f"{tmp_path}:{os.environ['PATH']}"}).finish()
    assert_refused(done, ["torch_npu"])
    assert "SIMULATED" not in done.output


def test_python_without_asserts_is_refused(project):
    done = Pytest(project, "--assert=plain", before=["env", "PYTHONOPTIMIZE=1"]).finish()
    assert_refused(done, ["asserts", "PYTHONOPTIMIZE"])


def test_a_run_folder_with_other_files_is_refused(project, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "mine.log").write_text("kept")
    assert_refused(Pytest(project, f"--run-dir={tmp_path}").finish(), ["logs/mine.log", "empty folder"])
    assert (tmp_path / "logs" / "mine.log").read_text() == "kept"


def test_without_a_temporary_folder_run_says_so(monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: ["/proc"])
    assert main(["run"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "TMPDIR" in line


def test_an_earlier_run_is_not_overwritten(project, tmp_path):
    (tmp_path / "run.json").write_text("kept")
    assert_refused(Pytest(project, f"--run-dir={tmp_path}").finish(), ["already holds a run"])
    assert (tmp_path / "run.json").read_text() == "kept"

"""`ascend-hil sim`: the command runs as if it had been started directly, on another node."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.simulation import simulated_environment

HIL = [sys.executable, "-m", "ascend_hil"]
needs_torch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="the simulated device needs torch")


def hil(*arguments, **options):
    return subprocess.run([*HIL, *arguments], cwd=root(), capture_output=True, text=True, timeout=600, **options)


def test_doctor_reads_the_table_that_sim_prints():
    table = hil("sim", "a2", "--", "npu-smi", "info").stdout
    report = json.loads(hil("doctor", "--from-smi", "-", "--json", input=table).stdout)
    assert (report["generation"], len(report["devices"])) == ("a2", 8)


def test_streams_arguments_and_exit_status_are_the_commands_own():
    answer = hil("sim", "a5", "--", "sh", "-c", 'cat; echo "$@" >&2; exit 7', "sh", "--", "-h", "a  b", input="text")
    assert (answer.returncode, answer.stdout, answer.stderr) == (7, "text", "-- -h a  b\n")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 3), (signal.SIGPIPE, -13), (signal.SIGKILL, -9)])
def test_signals_reach_the_command(number, status):
    script = "trap 'exit 3' TERM; echo ready; read line"
    command = [*HIL, "sim", "a2", "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=root(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert process.wait(timeout=60) == status
        assert process.stdout.read() == b""  # nothing is left that holds the pipe


def test_repeated_runs_leave_one_cached_node_and_no_temporary_file(tmp_path):
    (tmp_path / "tmp").mkdir()
    environment = dict(os.environ, ASCEND_HIL_CACHE=str(tmp_path / "cache"), TMPDIR=str(tmp_path / "tmp"))
    assert [hil("sim", "a3", "--", "npu-smi", "-v", env=environment).returncode for _ in range(2)] == [0, 0]
    assert len(list((tmp_path / "cache" / "nodes").iterdir())) == 1
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["a4", "--", "true"], 2, "no node profile called 'a4'"),
        (["a2", "--"], 2, "no command to run"),
        (["a2", "--", "no-such-command"], 127, "cannot run no-such-command"),
    ],
)
def test_bad_input_gets_one_line(arguments, status, said):
    answer = hil("sim", *arguments)
    (line,) = answer.stderr.splitlines()
    assert answer.returncode == status and said in line


@needs_torch
def test_a_missing_compiler_gets_one_line(tmp_path):
    answer = hil("sim", "a2", "--", "python", env={"PATH": str(tmp_path), "ASCEND_HIL_CACHE": str(tmp_path)})
    (line,) = answer.stderr.splitlines()
    assert answer.returncode == 2 and "compiler" in line


def test_the_environment_keeps_the_users_paths_behind_ours(tmp_path):
    variables = simulated_environment(load_profile("a3"), tmp_path, {"PYTHONPATH": "/mine", "PATH": "/bin", "X": "1"})
    assert variables["PYTHONPATH"] == f"{root()}/mocks/site:/mine"
    assert variables["PATH"] == f"{tmp_path}/bin:/bin" and "X" not in variables


@needs_torch
@pytest.mark.slow
def test_a_spawned_child_has_the_device_without_importing_torch_npu(tmp_path):
    program = """
        import multiprocessing

        def child():
            import torch
            print(torch.npu.get_device_name(0), torch.npu.device_count(), (torch.ones(2, device="npu") * 2).device)

        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=child).start()
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    answer = hil("sim", "a3", "--", sys.executable, tmp_path / "program.py")
    assert answer.stdout == "Ascend910_9392 16 npu:0\n", answer.stderr

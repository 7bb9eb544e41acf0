"""The simulated node below the real vLLM, and the harness around it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from new_python import assert_passes_on_a2

from ascend_hil.paths import root
from ascend_hil.record.model import Outcome
from ascend_hil.record.store import load_run
from ascend_hil.simulation import runnable_vllm
from tools.copies import copy_with, installed_file

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not runnable_vllm([]), reason="needs the real vLLM")]
WORKER = "verl/workers/rollout/vllm_rollout/utils.py"
RECEIVING = "receiver.receive_weights(on_bucket_received=on_bucket_received)"


def test_the_simulated_parts_are_as_the_real_ones(tmp_path):
    assert_passes_on_a2(Path(__file__).with_name("vllm_ascend_parts.py"), tmp_path)


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("os.kill(os.getpid(), 9)", Outcome.FAILED),
        pytest.param("__import__('time').sleep(3600)", Outcome.TIMED_OUT, marks=pytest.mark.long),
    ],
    ids=["dies", "stalls"],
)
def test_an_engine_that_stops_in_an_update_fails_with_its_log_and_leaves_nothing(tmp_path, ending, outcome):
    last_words = "print('last words', os.getpid(), os.getppid(), self._get_zmq_handle(), flush=True)"
    copy_with(
        {WORKER: installed_file(WORKER).read_text().replace(RECEIVING, f"{last_words}; {ending}")}, tmp_path / "site"
    )
    command = [sys.executable, "-m", "pytest", "--node=sim", "-m", "a5", f"--run-dir={tmp_path / 'run'}"]
    command += ["--level=full"]
    command += ["-p", "no:cacheprovider", "--deadline-scale=0.15", "suites/rollout", "-k", "tensors and lora-merged"]
    with tempfile.TemporaryDirectory(prefix="hil-") as scratch:  # short, for the sockets
        subprocess.run(command, cwd=root(), env=os.environ | {"PYTHONPATH": str(tmp_path / "site"), "TMPDIR": scratch})
        assert [file for file in Path(scratch).rglob("*") if file.is_socket()] == []
    [check] = load_run(tmp_path / "run").checks
    assert check.outcome is outcome, check.message
    logs = "".join((tmp_path / "run" / log.path).read_text() for log in check.logs)
    worker, core, socket = logs.partition("last words")[2].split()[:3]
    leftovers = f"/proc/{worker}", f"/proc/{core}", socket.removeprefix("ipc://")
    assert [each for each in leftovers if Path(each).exists()] == []

"""Whole jobs on a copy of verl with one wrong line: how they end, and what they leave behind."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ascend_hil.paths import root
from ascend_hil.record.store import load_run
from tools.copies import copy_with, installed_file

pytestmark = [pytest.mark.slow, pytest.mark.long]

V1, FSDP = "verl/trainer/ppo/v1/trainer_sync.py", "verl/workers/engine/fsdp/transformer_impl.py"
_SYNC = "            self.checkpoint_manager.update_weights(self.global_steps)\n"
_STEP = "    def optimizer_step(self):\n"


def run(folder, file, old, new, *more, case="shuffled"):
    """That case has the live guard, and four updates in each step."""
    text = installed_file(file).read_text()
    assert text.count(old) == 1
    copy_with({file: text.replace(old, new)}, folder / "copy")
    check = f"suites/job/test_jobs.py::test_every_stage_of_a_job_is_right[a5-{case}]"
    options = ["--node=sim", "--level=full", f"--verl={folder / 'copy'}", f"--run-dir={folder / 'run'}"]
    subprocess.run([sys.executable, "-m", "pytest", check, *options, *more], cwd=root(), capture_output=True)
    [found] = load_run(folder / "run").checks
    return found


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        (V1, _SYNC, "            self.checkpoint_manager.wake_up_replicas()\n", "so a sync never came"),
        (FSDP, "                self.optimizer.step()\n", "                pass\n", "have hardly moved the weights"),
        (
            FSDP,
            "params = self.module.state_dict()\n",
            "params = {k: v * 1.5 for k, v in self.module.state_dict().items()}\n",
            "do not compute the same model",
        ),
    ],
    ids=["sync", "update", "rollout"],
)
def test_guard_stops_the_job(tmp_path, file, old, new, words):
    check = run(tmp_path, file, old, new)
    assert check.outcome == "failed" and "JobStopped" in check.message and words in check.message


def test_job_that_dies_is_reported_by_its_first_exception_and_its_stage(tmp_path):
    check = run(tmp_path, FSDP, _STEP, f"{_STEP}        1 / 0\n")
    assert (check.outcome, check.fault) == ("failed", "subject")
    assert "died in its stage update, with ZeroDivisionError" in check.message


def test_job_that_hangs_ends_with_its_workers_stacks_and_leaves_nothing(tmp_path):
    shared = set(Path("/dev/shm").iterdir())
    stuck = f"{_STEP}        os.system('echo $PPID > {tmp_path}/pid; sleep 999')\n"
    check = run(tmp_path, FSDP, _STEP, stuck, "--deadline-scale=0.1")
    logs = "".join((tmp_path / "run" / log.path).read_text() for log in check.logs)
    assert check.outcome == "timed_out" and "in optimizer_step" in logs
    assert not [each for each in set(Path("/dev/shm").iterdir()) - shared if "plasma" in each.name]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)

"""The audit accepts what a right job may do. A job on a verl with one wrong line ends cleanly, and names the cause."""

import json
import math
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from ascend_hil.algorithm.losses import policy_loss
from ascend_hil.errors import NotCovered
from ascend_hil.job.record import DENSE, Job, name_of_the_turns
from ascend_hil.job.trial import _audit
from ascend_hil.models.published import published
from ascend_hil.models.toy import Toy
from ascend_hil.ranks.failures import Raised, RankError
from tools.copies import copy_with, installed_file
from tools.runs import run_checks

V1, FSDP = "verl/trainer/ppo/v1/trainer_sync.py", "verl/workers/engine/fsdp/transformer_impl.py"
_SYNC = "            self.checkpoint_manager.update_weights(self.global_steps)\n"
_STEP = "    def optimizer_step(self):\n"


@pytest.mark.parametrize(("fall", "slope"), [(2.0, 1 - math.exp(2)), (3.5, 0)])
def test_k3_penalty_has_no_gradient_beyond_its_cap(fall, slope):
    zero = np.zeros((1, 1))
    batch = SimpleNamespace(log_probs=zero - fall, reference=zero, entropy=zero, advantages=zero, counted=zero == 0)
    penalty = {"use_kl_loss": True, "kl_loss_coef": 1, "kl_loss_type": "low_var_kl"}
    options = SimpleNamespace(loss_mode="gpg", loss_agg_mode="token-mean", entropy_coeff=0, **penalty)
    found = policy_loss(SimpleNamespace(batch=batch, values=options, weighted=False))
    assert found["gradient"].item() == pytest.approx(slope, abs=1e-6)


@pytest.mark.parametrize(
    ("logged", "name"),
    [
        (["training/num_turns/mean"], "training/num_turns"),
        (["training/num_turns/mean", "num_turns/mean"], "num_turns"),
        ([], "num_turns"),
    ],
)
def test_turns_are_read_under_the_name_that_this_verl_logs(logged, name):
    assert name_of_the_turns(dict.fromkeys(logged, 2)) == name


def test_model_that_the_reference_cannot_compute_is_a_gap():
    toy = Toy("toy", json.dumps(published("Llama-3.2-3B").config), (), {})
    raised = Raised("RuntimeError", "dtypes differ", origin="transformers/models/llama/modeling_llama.py:forward")
    ranks = Mock(**{"run.side_effect": RankError("rank 0 raised", "", raised)})
    for model, ends_in in ((toy, NotCovered), (DENSE, RankError)):
        with pytest.raises(ends_in):
            _audit(ranks, Job((), model=model), None)


def run_on_broken_verl(folder, file, old, new, *more, case="shuffled"):
    """That case has the live guard, and four updates in each step."""
    text = installed_file(file).read_text()
    assert text.count(old) == 1
    copy_with({file: text.replace(old, new)}, folder / "copy")
    check = f"suites/job/test_jobs.py::test_every_stage_of_a_job_is_right[a5-{case}]"
    [found] = run_checks([check, "--level=full", f"--verl={folder / 'copy'}", *more], folder=folder / "run").run.checks
    return found


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        (V1, _SYNC, "            self.checkpoint_manager.wake_up_replicas()\n", "so a sync never came"),
        (FSDP, "                self.optimizer.step()\n", "                pass\n", "have hardly moved the weights"),
        (
            FSDP,
            "            params = self.module.state_dict()\n",
            "            params = {k: v * 1.5 for k, v in self.module.state_dict().items()}\n",
            "do not compute the same model",
        ),
    ],
    ids=["sync", "update", "rollout"],
)
def test_guard_stops_the_job(tmp_path, file, old, new, words):
    check = run_on_broken_verl(tmp_path, file, old, new)
    assert check.outcome == "failed" and "JobStopped" in check.message and words in check.message


@pytest.mark.slow
@pytest.mark.long
def test_job_that_dies_is_reported_by_its_first_exception_and_its_stage(tmp_path):
    check = run_on_broken_verl(tmp_path, FSDP, _STEP, f"{_STEP}        1 / 0\n")
    assert (check.outcome, check.fault) == ("failed", "subject")
    assert "died in its stage update, with ZeroDivisionError" in check.message


@pytest.mark.slow
@pytest.mark.long
def test_job_that_hangs_ends_with_its_workers_stacks_and_leaves_nothing(tmp_path):
    shared = set(Path("/dev/shm").iterdir())
    stuck = f"{_STEP}        os.system('echo $PPID > {tmp_path}/pid; sleep 999')\n"
    check = run_on_broken_verl(tmp_path, FSDP, _STEP, stuck, "--deadline-scale=0.1")
    logs = "".join((tmp_path / "run" / log.path).read_text() for log in check.logs)
    assert check.outcome == "timed_out" and "in optimizer_step" in logs
    assert not [each for each in set(Path("/dev/shm").iterdir()) - shared if "plasma" in each.name]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)

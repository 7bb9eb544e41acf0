"""The cluster suite on a real Ray cluster of two simulated nodes, inside a private network."""

import sys
from pathlib import Path

import pytest
from new_python import python

from ascend_hil.record.model import Fault, Outcome
from ascend_hil.record.store import load_run
from tools.two_nodes import ADDRESS

NOSET = "RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES"


def on_two_nodes(head, worker, *command):
    done = python("-m", "tools.two_nodes", head, worker, "--", sys.executable, *command, status=None)
    if "no private network" in done.stderr:
        pytest.skip(done.stderr)
    return done.stdout + done.stderr


def failures(run):
    return {check.id.partition("::")[2]: check.message for check in run.checks if check.outcome is Outcome.FAILED}


@pytest.mark.slow
@pytest.mark.long
def test_the_suite_passes_until_a_node_is_killed_and_then_names_it(tmp_path, monkeypatch):
    monkeypatch.setenv(NOSET, "1")  # as verl's guide does before `ray start`
    output = on_two_nodes("a5", "a5", str(Path(__file__).with_name("pass_then_lose_a_node.py")), str(tmp_path))
    assert (tmp_path / "whole").exists(), output
    whole, during, after = (load_run(tmp_path / name) for name in ("whole", "during", "after"))

    assert {check.outcome for check in whole.checks} == {Outcome.PASSED}, output
    assert [node.simulated for node in whole.nodes] == [True, True]
    [training] = [check for check in whole.checks if "fsdp_step" in check.id]
    assert any("rank 1 on node worker" in log.name for log in training.logs)
    assert training.observations["variables removed from ranks"] == NOSET

    assert "was lost" in during.checks[0].message, output
    for first in (during.checks[0], after.checks[0]):
        assert (first.outcome, first.fault) == (Outcome.ERROR, Fault.ENVIRONMENT), output
        assert "node worker" in first.message
    assert Outcome.PASSED not in {check.outcome for check in after.checks}


@pytest.mark.slow
def test_a_node_that_differs_is_named(tmp_path):
    arguments = [
        "-m",
        "cluster",
        "-k",
        "nodes_are_alike",
        "--ray",
        ADDRESS,
        f"--run-dir={tmp_path}",
        "--deadline-scale=3",
    ]
    output = on_two_nodes("a2", "a2-old-driver", "-m", "pytest", "-p", "no:cacheprovider", *arguments)
    told = failures(load_run(tmp_path))
    assert "test_nodes_are_alike[a2-generation]" not in told
    assert "on node worker" in told["test_nodes_are_alike[a2-driver]"], output

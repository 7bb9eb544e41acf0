"""GitHub's workflows, as far as they can be run without GitHub. The hardware runs here are invented."""

import dataclasses
import functools
import json
import os
import re
import subprocess

import pytest
import yaml
from folders import git

from ascend_hil import cli
from ascend_hil.errors import Cause, Excuse, absent
from ascend_hil.gate.policy import load_policy
from ascend_hil.paths import root
from ascend_hil.record.model import AREAS, LEVELS, Outcome
from ascend_hil.subjects.stacks import stack_named
from tools import hosted_ci
from tools.lab import IMAGES_PYTHON
from tools.sample_runs import full_size_run, node, saved, with_checks, with_result

WORKFLOWS = root() / ".github" / "workflows"


def jobs(name):
    return yaml.safe_load((WORKFLOWS / name).read_text())["jobs"]


def arguments_of(command, **variables):
    """What the hardware workflow's shell hands to this command of ours."""
    start = f"python3 -m ascend_hil {command}"
    [line] = [step["run"] for step in jobs("hardware.yml")["lab"]["steps"] if step.get("run", "").startswith(start)]
    script = line.replace("python3 -m ascend_hil", r"printf '%s\n'")
    return subprocess.check_output(["bash", "-c", script], env=os.environ | variables, text=True).splitlines()


@functools.cache
def healthy_run(generation, *lacking):
    """All that the workflow selects, with every open defect, on an image that matches no stack."""
    [level] = [each.partition("=")[2] for each in arguments_of("run") if each.startswith("--level=")]
    run = full_size_run(nodes=(node(generation, simulated=False),))
    selected = LEVELS[: LEVELS.index(level) + 1]
    run = with_checks(run, [c for c in run.checks if c.generation == generation and c.level in selected])
    for check in run.checks:
        if missing := [name for name in check.needs.optional if name in lacking]:
            check.outcome, check.defect, check.excuse = Outcome.NOT_COVERED, None, absent(missing[0])
        elif "test_pins" in check.id:
            check.outcome, check.excuse = Outcome.SKIPPED, Excuse(Cause.STACK_NOT_NAMED)
        elif check.needs.hardware:
            check.outcome, check.excuse = Outcome.PASSED, None
        check.hardware = check.needs.devices > 0 and not check.needs.mocked
    return run


@pytest.fixture
def gate(tmp_path, monkeypatch):
    (tmp_path / ".github").symlink_to(root() / ".github")
    monkeypatch.chdir(tmp_path)

    def gate(run):
        saved(run, tmp_path / "reports" / "latest")
        return cli.main(arguments_of("gate", GENERATION=run.nodes[0].generation, GITHUB_STEP_SUMMARY="summary.md"))

    return gate


@pytest.mark.parametrize(
    ("generation", "lacking"),
    [("a2", ["slime", "mooncake", "fla"]), ("a3", []), ("a5", ["slime", "mooncake", "fla", "megatron-bridge"])],
)
def test_a_healthy_node_turns_the_hardware_workflow_green(gate, generation, lacking):
    run = healthy_run(generation, *lacking)
    assert any(check.outcome is Outcome.KNOWN_DEFECT for check in run.checks)
    assert gate(run) == 0


@pytest.mark.parametrize(
    ("check", "outcome"), [("fsdp/test_training", Outcome.FAILED), ("test_pins", Outcome.FAILED), ("megatron/", None)]
)
def test_a_failure_or_a_gap_turns_it_red(gate, check, outcome):
    assert gate(with_result(healthy_run("a5"), check, outcome)) == 1


def test_a_simulated_node_turns_it_red(gate):
    assert gate(dataclasses.replace(healthy_run("a5"), nodes=(node("a5"),))) == 1


def test_its_policy_requires_each_new_area():
    assert set(AREAS) - set(load_policy(str(root() / ".github" / "hardware-policy.toml")).areas) == {"stack", "cluster"}


def test_a_stack_is_passed_on_as_one_argument_and_only_if_given():
    assert "--stack=a b; c" in arguments_of("run", STACK="a b; c")
    assert not [each for each in arguments_of("run", STACK="") if "stack" in each]


def test_each_hosted_job_allows_user_namespaces():
    for job in jobs("ci.yml").values():
        assert any("unprivileged_userns=0" in step.get("run", "") for step in job["steps"])


@pytest.mark.parametrize("image", ["verl-2026-09-image", "verl-0.9.1-a5"])
def test_the_default_lab_archive_starts_in_verls_current_images(image):
    [default] = re.findall(r"^LAB_PYTHON \?= (.+)", (root() / "Makefile").read_text(), re.MULTILINE)
    assert stack_named(image).python == f"=={default}.*" == f"=={IMAGES_PYTHON}.*"


@pytest.mark.parametrize(
    ("checked_out", "given", "compared"),
    [("merge", "reported", "newest"), ("head", "reported", "fork"), ("merge", "fork", "fork")],
)
def test_a_review_compares_with_the_commit_that_the_checkout_builds_on(
    tmp_path, monkeypatch, checked_out, given, compared
):
    """The base branch has moved twice since the pull request left it, and the event knows of the first move."""
    origin, clone, commits = tmp_path / "origin", tmp_path / "clone", {}
    git(tmp_path, "init", "-q", origin)
    tree = git(origin, "write-tree")
    history = {"fork": [], "head": ["fork"], "reported": ["fork"], "newest": ["reported"], "merge": ["newest", "head"]}
    for name, parents in history.items():
        commits[name] = git(origin, "commit-tree", tree, "-m", name, *(f"-p{commits[each]}" for each in parents))
        git(origin, "branch", f"at-{name}", commits[name])
    git(tmp_path, "clone", "-q", "--depth=1", f"--branch=at-{checked_out}", origin.as_uri(), clone)
    event = {"pull_request": {"base": {"sha": commits["reported"]}, "head": {"sha": commits["head"]}}}
    (tmp_path / "event.json").write_text(json.dumps(event))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    bases = []
    monkeypatch.setattr(hosted_ci, "_ascend_hil", lambda *arguments: bases.append(arguments[-1]))

    hosted_ci.main([f"--out={tmp_path / 'out'}", f"--verl={clone}", f"--base={commits[given]}"])

    assert bases == [commits[compared]]
    assert git(clone, "cat-file", "-t", bases[0]) == "commit"

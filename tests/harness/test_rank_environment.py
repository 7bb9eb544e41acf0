"""What a rank on a found node inherits from the user's shell, and what it does before its program."""

import os

import pytest
from planted_project import Pytest

from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import Settings
from ascend_hil.record.model import Outcome

NOSET = "RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES"
EXPORTED = {NOSET: "1", "RANK_TABLE_FILE": "/job/table.json", "HCCL_BUFFSIZE": "300"}


@pytest.fixture(scope="module")
def done(project, tmp_path_factory):
    users_cache = tmp_path_factory.mktemp("extensions")
    names = " ".join([*EXPORTED, "THREADS_SET_BY_RANK"])
    environment = EXPORTED | {"PLANTED_VARIABLES": names, "TORCH_EXTENSIONS_DIR": str(users_cache)}
    finished = Pytest(project, "-k", "test_rank_", on="a5", environment=environment).finish()
    finished.users_cache = users_cache
    return finished


def test_a_jobs_variables_are_removed_named_and_recorded(done):
    assert done.check("test_rank_sees_variables[a5]").observations == {
        NOSET: "None",
        "RANK_TABLE_FILE": "None",
        "HCCL_BUFFSIZE": "300",
        "THREADS_SET_BY_RANK": "0",  # or autograd's threads race to renew torch's pool after the fork
        "variables removed from ranks": f"RANK_TABLE_FILE, {NOSET}",
    }
    assert f"ranks do not inherit RANK_TABLE_FILE, {NOSET}" in done.output


def test_a_killed_build_leaves_its_objects_and_no_lock(done):
    assert done.check("test_rank_builds[a5-die]").outcome is Outcome.CRASHED
    assert done.check("test_rank_builds[a5-return]").observations["left"] == "[['kernel.o']]"
    assert list(done.users_cache.iterdir()) == []
    assert done.leftovers() == []


def test_imports_initialise_the_ranks_own_device_and_are_frozen(done):
    assert done.check("test_rank_imports[a5]").observations["device and frozen"] == "[(0, True), (1, True)]"


def test_no_server_initialises_a_device_and_the_route_is_recorded(done):
    methods = [done.check(f"test_rank_{name}[a5]").launches[0].start_method for name in ("names_the_chip", "imports")]
    assert done.check("test_rank_names_the_chip[a5]").outcome is Outcome.PASSED
    assert (done.run.start_method, done.run.fork_failure, methods) == ("fork", None, ["fork", "fork, then import"])
    assert len(list(done.notes.glob("initialised-*"))) == 2  # the two ranks


@pytest.mark.parametrize(("cores", "exported", "threads"), [(2, None, "1"), (320, None, "8"), (320, "32", "32")])
def test_threads_are_bounded_unless_the_user_sets_them(monkeypatch, cores, exported, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if exported:
        monkeypatch.setenv("OMP_NUM_THREADS", exported)
    assert Lab(Settings(), profiles=()).environment["OMP_NUM_THREADS"] == threads

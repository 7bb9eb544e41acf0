"""Servers belong to the run, and their children to whoever asked for them."""

import contextlib
import functools
import os
import signal
import time
from pathlib import Path

import pytest
from planted_project import wait_until

from ascend_hil.lab import helpers
from ascend_hil.paths import root
from ascend_hil.ranks.failures import HelperDied, ImportFailed
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.server import ForkServer, Server


@pytest.fixture
def folder(tmp_path):
    scratch = tmp_path / ("long" * 30)  # longer than a socket's path may be
    scratch.mkdir()
    with contextlib.closing(Server(os.environ | {"PYTHONPATH": str(root())}, scratch)):
        yield scratch


def derived(folder, prepare):
    return ForkServer(folder, "bare").derived("second", "a subject", prepare)


def ended(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"


def test_a_server_outlives_its_first_user_whose_children_stop(folder):
    first = derived(folder, functools.partial(os.chdir, "/usr"))
    child = first.fork()
    pid = child.call(os.getpid, seconds=60)
    first.close()  # as when a worker dies
    wait_until(lambda: ended(pid), seconds=30)
    second = derived(folder, functools.partial(os.chdir, "/"))
    assert second.fork().call(os.getcwd, seconds=60) == "/usr"


def test_every_user_learns_why_the_imports_failed(folder):
    for prepare in (functools.partial(__import__, "absent"), time.time):
        server = derived(folder, prepare)
        with pytest.raises(ImportFailed, match=r"cannot import a subject: .*'absent'"):
            server.fork().wait_until_ready(60)


def test_a_dead_server_is_an_error_and_is_then_replaced(folder):
    bare = ForkServer(folder, "bare")
    child = bare.derived("second", "a subject", time.time).fork()
    server = child.call(os.getppid, seconds=60)
    os.kill(server, signal.SIGKILL)
    wait_until(lambda: ended(server), seconds=30)
    with pytest.raises(HelperDied):
        child.call(time.sleep, 60, seconds=30)
    assert bare.derived("second", "a subject", time.time).fork().call(os.getppid, seconds=60) != server


def test_a_server_ends_when_its_last_user_releases_it(folder):
    def server_of(user):
        with contextlib.closing(user.derived("second", "a subject", time.time).fork()) as child:
            return child.call(os.getppid, seconds=60)

    one, other = ForkServer(folder, "bare"), ForkServer(folder, "bare")
    server = server_of(one)
    assert server_of(other) == server
    one.release("second")
    assert server_of(other) == server
    other.release("second")
    assert server_of(one) != server
    wait_until(lambda: ended(server), seconds=30)


def test_only_the_server_of_imports_that_are_no_longer_asked_for_is_released(monkeypatch):
    def server_of(module):
        supervisor, _ = children.supervisor(Imports((module,), device=False), confined=False)
        return supervisor.call(os.getppid, seconds=60)

    monkeypatch.setattr(helpers, "_IDLE_REQUESTS", 3)
    with contextlib.closing(helpers.ChildProcesses(os.environ | {"PYTHONPATH": str(root())}, 1.0)) as children:
        idle, *busy = map(server_of, ("csv", "json", "json"))
        assert not ended(idle)
        assert busy == [server_of("json")] * 2
        wait_until(lambda: ended(idle), seconds=30)
        assert server_of("csv") != idle

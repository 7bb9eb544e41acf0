"""Servers belong to the run, and their children to whoever asked for them."""

import contextlib
import functools
import os
import signal
import time
from pathlib import Path

import pytest
from planted_project import wait_until

from ascend_hil.paths import root
from ascend_hil.ranks.failures import HelperDied, ImportFailed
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

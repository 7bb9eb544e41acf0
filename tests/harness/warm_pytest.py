"""pytest as a fork of a server that has made its imports, which are most of what a short run costs."""

import gc
import os
import signal
import sys
import tempfile
import traceback

import pytest

from ascend_hil.node.profile import load_profile
from ascend_hil.simulation import simulated_environment


def warm_up():
    """The server's imports, and one page, for which it compiles the templates and the validators."""
    from ascend_hil.plugin import completion, judging, lifecycle  # noqa: F401  (not `hooks`, which pytest rewrites)
    from ascend_hil.record.model import Check, Run
    from ascend_hil.report.index import index_page

    check = Check("suites/runtime/test_a.py::test_a[a5]", "", "", "a5", "runtime", "quick")
    index_page([Run("id", "0", None, 0.0, (), "standard", checks=[check])])
    gc.freeze()


def start(arguments, folder, environment, output, on):
    """Called in a child of the server, which can then wait for the process whose id this returns."""
    if pid := os.fork():
        return pid
    try:
        _become(folder, environment, output)
        if on:  # as `ascend-hil sim` does
            os.environ.update(simulated_environment(load_profile(on), output.with_name("node"), os.environ))
        sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        os._exit(pytest.main(arguments))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(70)


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _become(folder, environment, output):
    os.setsid()
    os.chdir(folder)
    log = os.open(output, os.O_WRONLY | os.O_APPEND)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)

"""pytest as a fork of a server that has made its imports, which are most of what a short run costs."""

import gc
import importlib
import os
import signal
import sys
import tempfile
import traceback

import pytest
from _pytest.config import default_plugins

from ascend_hil.defects import load_defects
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.record.model import Check, Run
from ascend_hil.report.index import index_page
from ascend_hil.simulation import simulated_environment
from ascend_hil.subjects.stacks import known_stacks

# Not the plugins themselves, which pytest rewrites.
_LATE_IMPORTS = (
    *(f"ascend_hil.plugin.{name}" for name in ("completion", "judging", "lifecycle", "allure_steps")),
    *("ascend_hil.report.allure_results", "ascend_hil.subjects.pin_status", "ascend_hil.subjects.requirements"),
    *(f"_pytest.{name}" for name in default_plugins),
    *("allure", "doctest", "pdb"),
)


def warm_up():
    """The server's imports, and one of each thing for which it compiles templates or validators."""
    for name in _LATE_IMPORTS:
        importlib.import_module(name)
    check = Check("suites/runtime/test_a.py::test_a[a5]", "", "", "a5", "runtime", "quick")
    index_page([Run("id", "0", None, 0.0, (), "standard", checks=[check])])
    load_profile("a5")
    load_defects(root() / "suites")
    known_stacks()
    # `-p NAME` would read the metadata of every package. Workers, and runs with `before`, still do.
    pytest.PytestPluginManager.load_setuptools_entrypoints = lambda *_, **__: 0
    gc.freeze()
    gc.set_threshold(200_000)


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

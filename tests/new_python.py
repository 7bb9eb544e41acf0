"""What a test runs in a Python of its own."""

import os
import subprocess
import sys

from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.simulation import simulated_environment

WITHOUT_THE_PROJECT = ("-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", "-c", os.devnull)


def python(*arguments, status=0, cwd=None, inherit=os.environ, **variables):
    """It must end with `status`, unless that is None."""
    command, environment = [sys.executable, *map(str, arguments)], inherit | variables
    done = subprocess.run(command, cwd=cwd or root(), env=environment, capture_output=True, text=True, timeout=1200)
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def assert_passes_on_a2(cases, folder):
    python(*WITHOUT_THE_PROJECT, cases, cwd=folder, **simulated_environment(load_profile("a2"), folder, os.environ))

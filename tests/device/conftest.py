import os
import subprocess
import sys

import pytest

from ascend_hil.node.profile import load_profile
from ascend_hil.simulation import prepare_device, simulated_environment


@pytest.fixture(scope="session")
def python_on_a2(tmp_path_factory):
    """Runs Python on a simulated A2, because this process never imports torch."""
    prepare_device()
    folder = tmp_path_factory.mktemp("a2")
    base = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "ASCEND_RT_"))}
    environment = base | simulated_environment(load_profile("a2"), folder, base) | {"OMP_NUM_THREADS": "1"}

    def run(*arguments):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ascend_hil.paths import root


@pytest.mark.slow
def test_kernels_and_optimizer_follow_their_definitions(tmp_path):
    (tmp_path / "mindspeed").symlink_to(root() / "mocks" / "site" / "mindspeed")  # without the fake device beside it
    cases = Path(__file__).with_name("stand_in_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", "-c", os.devnull, cases]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{root()}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert "5 passed" in done.stdout, done.stdout + done.stderr

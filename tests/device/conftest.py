import json
import os
from types import SimpleNamespace

import pytest
from new_python import python

from ascend_hil.errors import HilError
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.simulation import prepare_device, real_wheel_environment, simulated_environment
from mocks.cann.wheel import matching_wheel


def _inherited():
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "ASCEND_RT_"))}
    return kept | {"PYTHONPATH": str(root())}  # which need not be installed


@pytest.fixture(scope="session")
def python_on_a2(tmp_path_factory):
    """Runs Python on a simulated A2, because this process never imports torch."""
    prepare_device()
    folder = tmp_path_factory.mktemp("a2")
    base = _inherited()
    environment = base | simulated_environment(load_profile("a2"), folder, base) | {"OMP_NUM_THREADS": "1"}
    return lambda *arguments: python(*arguments, cwd=folder, inherit=environment).stdout


@pytest.fixture(scope="session")
def on_the_wheel(tmp_path_factory):
    """Runs Python on the real torch_npu, over the fake CANN. The first use downloads one and builds the other."""
    try:
        matching_wheel([])
    except HilError as error:  # as beside a CUDA build of torch
        pytest.skip(str(error))

    def run(*arguments, profile="a5", status=0, **variables):
        folder = tmp_path_factory.mktemp("wheel")
        base = _inherited() | {"OMP_NUM_THREADS": "1", "ASCEND_HIL_CANN_LOG": str(folder / "cann.jsonl")}
        environment = base | real_wheel_environment(load_profile(profile), folder, base) | variables
        done = python(*arguments, status=status, cwd=folder, inherit=environment)
        log = folder / "cann.jsonl"
        events = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
        return SimpleNamespace(output=done.stdout, errors=done.stderr, events=events, folder=folder)

    return run

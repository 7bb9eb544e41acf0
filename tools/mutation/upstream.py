"""What verl's own tests, those that need no accelerator, make of the same faults."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.faults.plant import installed_file, plant

_ALSO_WITHOUT_A_DEVICE = (
    "test_bucketed_weight_transfer.py",
    "test_check_ipc_version_support_on_npu.py",
    "test_platform_abstraction.py",
)
_SECONDS = 300


def caught_by_verl(checkout: Path, file: str, text: str) -> bool | None:
    """True if a test that passes on the unchanged file no longer does. None if it has tests, and none runs here."""
    if not _tests_naming(checkout, file):
        return False
    if not (passing := _passing_unchanged(checkout, file)):
        return None
    return not passing <= _passing(checkout, file, text, {test.partition("::")[0] for test in passing})


def _tests_naming(checkout: Path, file: str) -> set[str]:
    module = file.removesuffix(".py").replace("/", ".")
    package, _, name = module.rpartition(".")
    tests = (path for path in (checkout / "tests").rglob("test_*.py"))
    without_device = (path for path in tests if path.name.endswith("_on_cpu.py") or path.name in _ALSO_WITHOUT_A_DEVICE)
    words = (module, f"from {package} import {name}")
    return {str(path.relative_to(checkout)) for path in without_device if any(map(path.read_text().count, words))}


@functools.cache
def _passing_unchanged(checkout: Path, file: str) -> frozenset[str]:
    naming = _tests_naming(checkout, file)
    passing = _passing(checkout, file, installed_file(file).read_text(), naming)
    print(f"{file}: {len(naming)} of verl's test files name it, and {len(passing)} tests in them pass", flush=True)
    return passing


def _passing(checkout: Path, file: str, text: str, tests: set[str]) -> frozenset[str]:
    with tempfile.TemporaryDirectory(prefix="ascend-hil-upstream-") as scratch:
        plant(file, text, Path(scratch))
        shutil.rmtree(Path(scratch, "tests"), ignore_errors=True)  # the copy of a source folder brings its own
        shutil.copytree(checkout / "tests", Path(scratch, "tests"))  # some find verl's files relative to themselves
        confined = "from ascend_hil.ranks.network import confine_to_loopback as confine; assert confine(); "
        command = [sys.executable, "-P", "-c", confined + "import pytest; pytest.main()", *sorted(tests)]
        command += ["-q", "-rp", "--tb=no", "--import-mode=importlib", "--continue-on-collection-errors"]
        path = os.pathsep.join(filter(None, [scratch, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        try:
            output = subprocess.run(
                command, cwd=scratch, env=environment, capture_output=True, text=True, timeout=_SECONDS
            ).stdout
        except subprocess.TimeoutExpired:
            return frozenset()
    return frozenset(line.removeprefix("PASSED ") for line in output.splitlines() if line.startswith("PASSED "))

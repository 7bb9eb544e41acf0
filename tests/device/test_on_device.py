"""The simulated device's own promises, beyond what it shares with hardware. Each file runs in a pytest of its own."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).with_name("on_device")


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.py")), ids=lambda file: file.stem)
def test_on_the_simulated_device(python_on_a2, file):
    options = ["-c", "/dev/null", "--noconftest", "--disable-plugin-autoload", "-p", "no:cacheprovider", "-q"]
    assert " passed" in python_on_a2("-m", "pytest", *options, f"--rootdir={FOLDER}", file)

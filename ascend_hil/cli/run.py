"""`ascend-hil run`: pytest on the suites, from any folder, in a checkout or an installed wheel."""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from ascend_hil.paths import root, temporary_dir
from ascend_hil.plugin.options import AUTOLOAD_VARIABLE


def run(arguments: Sequence[str]) -> int:
    temporary_dir()  # pytest needs one before any plugin can refuse the run
    os.environ[AUTOLOAD_VARIABLE] = "1"  # before 8.4, the only way to keep pytest from importing every plugin
    return pytest.main(pytest_arguments(arguments))


def pytest_arguments(arguments: Sequence[str]) -> list[str]:
    """Check ids are taken from the root, and a path may follow its option without `=`."""
    home = ["-c", str(root() / "pytest.ini"), f"--rootdir={root()}", "-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"]
    return [*home, "-p", "ascend_hil.plugin.targets", *arguments]

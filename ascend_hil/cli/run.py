"""`ascend-hil run`: pytest on the suites, from any folder, in a checkout or an installed wheel."""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from ascend_hil.paths import root
from ascend_hil.plugin import autoload

_PATH_OPTIONS = ("--verl", "--slime", "--model", "--run-dir", "--node")


def run(arguments: Sequence[str]) -> int:
    os.environ[autoload.VARIABLE] = "1"  # before 8.4, the only way to keep pytest from importing every plugin
    return pytest.main(pytest_arguments(arguments))


def pytest_arguments(arguments: Sequence[str]) -> list[str]:
    """Check ids are taken from the root, and a path may follow its option without `=`."""
    given, rest = [], iter(arguments)
    for argument in rest:
        value = next(rest, None) if argument in _PATH_OPTIONS else None
        given.append(argument if value is None else f"{argument}={value}")
    suites = root() / "suites"
    given = [str(root() / each) if Path(each).parts[:1] == (suites.name,) else each for each in given]
    targets = [] if any(each.startswith(str(suites)) for each in given) else [str(suites)]
    home = ["-c", str(root() / "pytest.ini"), f"--rootdir={root()}", "-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"]
    return [*home, *targets, *given]

"""A pytest plugin that keeps only the checks of the first release, so that times compare across releases."""

import subprocess
import tomllib

import pytest

from ascend_hil.paths import root

COMMIT = "480188e"


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    listed = subprocess.check_output(["git", "show", f"{COMMIT}:reports/must-pass.toml"], cwd=root(), text=True)
    ids = {
        f"{check['test']}[{case.replace('{generation}', generation)}]"
        for check in tomllib.loads(listed)["check"]
        for generation in check["generations"]
        for case in check.get("cases", ["{generation}"])
    }
    items[:] = [item for item in items if item.nodeid in ids]

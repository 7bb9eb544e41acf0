"""Finding and installing the pinned Allure, which needs Node; finding its Python packages.

To move the pin, edit package.json, then run `npm install --prefix reports/allure --package-lock-only
--omit-lockfile-registry-resolved`, `ascend-hil report --install-allure` and `pytest tests/reports`, which needs
Chromium on PATH.
"""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ascend_hil import paths
from ascend_hil.errors import HilError
from ascend_hil.text import one_line

SETTINGS = paths.root() / "reports" / "allure"
INSTALL_PACKAGES = "Run `pip install -U allure-pytest`, or use the archive from `make lab`."
_OLDEST_NODE = 20
_INSTALL_SECONDS = 300
_ENTRY_POINT = "node_modules/allure/cli.js"


class AllureMissingError(HilError):
    """Allure cannot run on this machine. The run and its index do not depend on it."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, f"With Node {_OLDEST_NODE} or later and npm, run: ascend-hil report --install-allure")


@functools.cache
def has_packages() -> bool:
    """A bare checkout in a vendor's image has no allure-pytest, or one that is too old."""
    try:
        import allure_pytest  # noqa: F401
        from allure_commons.model2 import Globals  # noqa: F401
    except ImportError:
        return False
    return True


def command() -> list[str]:
    node, entry_point = _node(), _home() / _ENTRY_POINT
    if not entry_point.is_file():
        raise AllureMissingError("Allure is not installed")
    return [node, str(entry_point)]


def install() -> None:
    """Fetch the locked packages with npm, unless they are already here."""
    home = _home()
    if (home / _ENTRY_POINT).is_file():
        return
    _node()
    if not (npm := shutil.which("npm")):
        raise AllureMissingError("npm is not on PATH")
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent, prefix=".installing-") as scratch:
            staged = Path(shutil.copytree(SETTINGS, Path(scratch) / "allure", copy_function=shutil.copyfile))
            options = ["--ignore-scripts", "--no-audit", "--no-fund", "--fetch-retries=1", "--fetch-timeout=30000"]
            if problem := run_tool([npm, "ci", *options], staged, _INSTALL_SECONDS):
                raise AllureMissingError(f"npm could not install Allure ({problem})")
            staged.rename(home)  # in one step, so that half an installation is never found
    except OSError as error:
        if not (home / _ENTRY_POINT).is_file():  # else another process has just installed it
            raise AllureMissingError(f"Allure cannot be installed in {home.parent}: {error.strerror}") from None


def run_tool(arguments: Sequence[str], folder: Path, seconds: float) -> str | None:
    """What went wrong, or None."""
    environment = os.environ | {"ALLURE_NO_ANALYTICS": "true", "NO_COLOR": "1"}
    try:
        done = subprocess.run(
            arguments, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return f"it took more than {seconds:g} s"
    output = (done.stderr or done.stdout).decode(errors="replace")
    return f"exit {done.returncode}: {one_line(output)}" if done.returncode else None


def _home() -> Path:
    """Named for the lock file, so that a new pin is a new installation."""
    pin = hashlib.sha256((SETTINGS / "package-lock.json").read_bytes()).hexdigest()[:12]
    in_checkout = (paths.root() / "pyproject.toml").is_file()
    return (paths.root() / ".tools" if in_checkout else paths.cache_dir("tools")) / f"allure-{pin}"


def _node() -> str:
    if not (node := shutil.which("node")):
        raise AllureMissingError("Node is not on PATH")
    try:
        version = subprocess.run([node, "--version"], capture_output=True, text=True, timeout=30).stdout.strip()
        major = int(version.removeprefix("v").partition(".")[0])
    except (OSError, ValueError, subprocess.TimeoutExpired):
        raise AllureMissingError(f"{node} does not report a version") from None
    if major < _OLDEST_NODE:
        raise AllureMissingError(f"Node {version} is too old")
    return node

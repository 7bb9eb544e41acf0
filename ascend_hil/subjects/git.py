"""Runs git. It needs only the standard library, because the installer uses it."""

import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ascend_hil.errors import HilError

_SET_IN_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # they would aim git at another repository


def git(
    folder: Path,
    *arguments: str,
    feed: bytes = b"",
    seconds: float | None = None,
    variables: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """The caller checks the exit status. It raises only if git cannot start, or takes more than `seconds`."""
    environment = {name: value for name, value in os.environ.items() if name not in _SET_IN_HOOKS}
    try:
        process = subprocess.Popen(
            ["git", "--no-optional-locks", "-C", str(folder), *arguments],
            env=environment | dict(variables or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError:
        raise HilError("git is not installed", "Install it.") from None
    with process:
        try:
            output, errors = process.communicate(feed, timeout=seconds)
        except subprocess.TimeoutExpired:
            raise HilError(f"git {arguments[0]} got no answer in {seconds:g} s", "Try again.") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with its transport helper
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

"""Running pip, and telling the user what is going on."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ascend_hil.errors import HilError


def say(line: str) -> None:
    """On stderr, so that stdout holds only what a script asked for."""
    print(line, file=sys.stderr, flush=True)


def pip_install(python: Path | str, what: str, *arguments: str | Path) -> None:
    # Python compiles the few modules that get imported faster than pip compiles them all.
    lazily = [] if sys.dont_write_bytecode else ["--no-compile"]
    pip(python, "install", what, *lazily, *arguments)


def pip(python: Path | str, verb: str, what: str, *arguments: str | Path) -> None:
    command = [python, "-m", "pip", verb, "--quiet", "--disable-pip-version-check", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        reason = next((line for line in reversed(lines) if line.startswith("ERROR")), lines[-1])
        raise HilError(f"pip could not {verb} {what}: {reason}", "Check that pip reaches an index that has it.")


@contextlib.contextmanager
def appearing_whole(folder: Path) -> Iterator[Path]:
    """A place to build what becomes `folder`, so that an interrupted download is never taken for a finished one."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        staging = Path(scratch, folder.name)
        yield staging
        if not folder.exists():  # another installer may have been quicker
            shutil.move(staging, folder)

"""Running pip, and telling the user what is going on."""

import contextlib
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.text import count

_PROGRESS_SECONDS = 10


def say(line: str) -> None:
    """On stderr, so that stdout holds only what a script asked for."""
    print(line, file=sys.stderr, flush=True)


def pip_install(python: Path | str, what: str, *arguments: str | Path) -> None:
    # Python compiles the few modules that get imported faster than pip compiles them all.
    options = [] if sys.dont_write_bytecode else ["--no-compile"]
    pip(python, "install", what, *options, *arguments)


def pip(python: Path | str, verb: str, what: str, *arguments: str | Path) -> None:
    command = [python, "-m", "pip", verb, "--progress-bar=off", "--disable-pip-version-check", *arguments]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL) as process,
    ):
        errors = _wait_with_progress(process, what, Path(log.name))
    if process.returncode:
        lines = errors.strip().splitlines() or [f"exit status {process.returncode}"]
        reason = next((line for line in reversed(lines) if line.startswith("ERROR")), lines[-1])
        raise HilError(f"pip could not {verb} {what}: {reason}", "Check that pip reaches an index that has it.")


def _wait_with_progress(pip: subprocess.Popen[bytes], what: str, log: Path) -> str:
    """Returns what pip wrote to stderr."""
    for seconds in itertools.count(_PROGRESS_SECONDS, _PROGRESS_SECONDS):
        with contextlib.suppress(subprocess.TimeoutExpired):
            errors = pip.communicate(timeout=_PROGRESS_SECONDS)[1]
            break
        text = log.read_text(errors="replace")
        doing = "unpacking" if "Installing collected" in text else "fetching"
        packages = text.count("Collecting ")
        say(f"  {what}, {seconds} s" + (f": {doing} {count(packages, 'package')}" if packages else ""))
    return errors.decode(errors="replace")


@contextlib.contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """A place to build what becomes `folder`, so that an interrupted download is never taken for a finished one."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        staging = Path(scratch, folder.name)
        yield staging
        if not folder.exists():  # another installer may have been quicker
            shutil.move(staging, folder)

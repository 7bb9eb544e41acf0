"""Running a program that may hang inside the driver."""

import contextlib
import subprocess
from collections.abc import Sequence


def run_with_deadline(command: Sequence[str], seconds: float) -> tuple[int, str]:
    """The exit status, and stdout merged with stderr. Raises `subprocess.TimeoutExpired`.

    `subprocess.run` would wait for ever after its own time-out: a process stuck in the driver outlives SIGKILL.
    """
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        output, _ = process.communicate(timeout=seconds)
    except BaseException:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        raise
    return process.returncode, output.decode(errors="replace")

"""Running a command as if it had been started directly: the same streams, signals and exit status."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

NOT_EXECUTABLE = 126
NOT_FOUND = 127
_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL


def run_in_foreground(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The command's exit status, which is negative when a signal ended it."""
    awaited = {*_FORWARDED, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # where it is inherited as ignored, it would never arrive
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        child = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )
        while child.poll() is None:
            received = signal.sigwaitinfo(awaited)
            if received.si_signo != signal.SIGCHLD and not _reached_the_child(received):
                child.send_signal(received.si_signo)
        return child.returncode
    except OSError as error:
        print(f"ascend-hil: cannot run {command[0]}: {error.strerror}. Check its name and PATH.", file=sys.stderr)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
    finally:
        while signal.sigtimedwait(_FORWARDED, 0):  # a late signal must not stop the caller's clean-up
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reached_the_child(received: signal.struct_siginfo) -> bool:
    """The terminal sends Ctrl-C to the whole foreground group, and many programs take a second one as "abort"."""
    return received.si_code == _SENT_BY_KERNEL and received.si_signo in (signal.SIGINT, signal.SIGQUIT)


def die_like(status: int) -> int:
    """End by the signal that ended the command, so that a calling shell or scheduler sees the truth."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would replace the command's
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status  # process 1 of a container cannot kill itself

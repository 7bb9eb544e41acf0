"""Linux process trees and signals: keeping our processes together, and stopping no others."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SHARED_MEMORY = "/dev/shm/"


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    """Daemons that a descendant starts become our children, so `descendants` still finds them."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(ancestor: int) -> list[int]:
    """The living processes below `ancestor`."""
    children: dict[int, list[int]] = {}
    dead = set()
    for pid in _pids():
        with contextlib.suppress(OSError, ValueError):
            state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
            children.setdefault(int(parent), []).append(pid)
            if state == b"Z":
                dead.add(pid)
    found = list(children.get(ancestor, ()))
    for pid in found:
        found.extend(children.get(pid, ()))
    return [pid for pid in found if pid not in dead]


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def wait_for_children(seconds: float) -> bool:
    """Reap this process's children. True once there is none."""
    end = time.monotonic() + seconds
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return True
        if time.monotonic() >= end:
            return False
        time.sleep(0.002)


def stop_descendants(grace: float) -> list[int]:
    """Ask, then kill. Returns those that even SIGKILL did not end, as when a driver holds them."""
    if wait_for_children(0):
        return []
    send(descendants(os.getpid()), signal.SIGTERM)
    if wait_for_children(grace):
        return []
    for _ in range(50):  # a process may fork between the listing and the signal
        send(descendants(os.getpid()), signal.SIGKILL)
        if wait_for_children(0.2):
            return []
    return descendants(os.getpid())


def shared_memory() -> set[str]:
    """Every segment that exists now."""
    try:
        return {str(path) for path in Path(_SHARED_MEMORY).iterdir()}
    except OSError:
        return set()


def mapped_shared_memory(pids: Iterable[int]) -> set[str]:
    mapped = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
                if (start := line.find(f" {_SHARED_MEMORY}")) >= 0:
                    mapped.add(line[start + 1 :])
    return mapped


def remove_shared_memory(paths: set[str]) -> None:
    """Remove segments that our stopped ranks made, unless a living process maps them too."""
    left = paths & shared_memory()
    for path in map(Path, left and left - mapped_shared_memory(_pids())):
        with contextlib.suppress(OSError):
            if path.stat().st_uid == os.getuid():
                path.unlink()


def interrupt_on_signals() -> None:
    """SIGTERM and a closed terminal then end a run as Ctrl-C does: with a true record, and nothing left behind."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, SIGHUP stays ignored
            signal.signal(number, _interrupt)


def _pids() -> list[int]:
    return [int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit()]


def _interrupt(number: int, _frame: object) -> NoReturn:
    for repeated in (signal.SIGTERM, signal.SIGHUP):  # a closing terminal and its shell each send one
        signal.signal(repeated, signal.SIG_IGN)
    if number == signal.SIGHUP:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)
    raise KeyboardInterrupt(signal.Signals(number).name)

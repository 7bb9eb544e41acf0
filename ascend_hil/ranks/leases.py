"""Device leases that die with their owner and leave no file.

A lease is a read lock on a byte of a *directory*, by default /dev/shm, which containers share under --ipc=host and
which every user may open. Each device has a range of bytes. Its first byte means "held". A waiter locks the byte at
its arrival time, so one query tells whether a device is held or was asked for earlier: first come, first served.
Near the range's end, beyond any arrival time, a holder also locks a byte that stands for its run.
"""

import fcntl
import os
import struct
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ascend_hil.errors import HilError

_FLOCK = "hhqqi4x"  # struct flock on 64-bit Linux
_TICKET_BITS = 42  # milliseconds since the epoch
_ID_BITS = 16
_RUN_BYTES = 1 << 32
_POLL_SECONDS = 0.05


class Leases:
    """`node` separates simulated nodes from the real one that they run on, whose name is None.

    Processes that give the same `run` wait for each other without a limit, since each launch has a deadline of its own.
    """

    def __init__(self, node: str | None, run: str | None = None) -> None:
        self._folder = Path(os.environ.get("ASCEND_HIL_LOCKS") or "/dev/shm")
        self._space = 0 if node is None else 1 + zlib.crc32(node.encode()) % 31
        self._run_byte = None if run is None else (1 << _TICKET_BITS) - _RUN_BYTES - zlib.crc32(os.fsencode(run))

    @contextmanager
    def hold(self, candidates: Sequence[int], count: int, seconds: float) -> Iterator[list[int]]:
        """`count` of the physical ids in `candidates`, all at once, so that two waiters cannot deadlock."""
        with self._open() as holder:
            with self._open() as waiter:
                taken = self._wait_and_take(holder, waiter, candidates, count, seconds)
            yield taken

    def held(self, physical_id: int) -> bool:
        with self._open() as descriptor:
            return _locked(descriptor, self._start(physical_id), 1)

    def _wait_and_take(
        self, holder: int, waiter: int, candidates: Sequence[int], count: int, seconds: float
    ) -> list[int]:
        ticket, end = time.time_ns() // 1_000_000, time.monotonic() + seconds
        for device in candidates:
            _lock(waiter, self._start(device) + ticket)
        while True:
            fcntl.flock(waiter, fcntl.LOCK_EX)  # makes looking and taking one step
            free = [device for device in candidates if not _locked(waiter, self._start(device), ticket)]
            if len(free) >= count:
                for device in free[:count]:
                    _lock(holder, self._start(device))
                    if self._run_byte:
                        _lock(holder, self._start(device) + self._run_byte)
                return free[:count]
            fcntl.flock(waiter, fcntl.LOCK_UN)
            if self._run_byte and any(_locked(waiter, self._start(each) + self._run_byte, 1) for each in candidates):
                end = time.monotonic() + seconds
            elif time.monotonic() > end:
                raise HilError(
                    f"another ascend-hil run has held the devices for {seconds:g} s",
                    "Wait for it, or give each run its own with --devices.",
                )
            time.sleep(_POLL_SECONDS)

    def _start(self, physical_id: int) -> int:
        return (self._space << _ID_BITS | physical_id % (1 << _ID_BITS)) << _TICKET_BITS

    @contextmanager
    def _open(self) -> Iterator[int]:
        try:
            descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise HilError(
                f"cannot lease devices through {self._folder}: {error.strerror}",
                "Set ASCEND_HIL_LOCKS to a folder that every run on this node sees.",
            ) from None
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _lock(descriptor: int, byte: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack(_FLOCK, fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0))


def _locked(descriptor: int, start: int, length: int) -> bool:
    query = struct.pack(_FLOCK, fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
    return bool(struct.unpack(_FLOCK, fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, query))[0] != fcntl.F_UNLCK)

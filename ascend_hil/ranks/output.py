"""Bounded logs: a rank's output, and the errors that CANN wrote beside it."""

import os
from collections.abc import Iterable
from pathlib import Path

LOG_VARIABLE = "ASCEND_PROCESS_LOG_PATH"
KEPT_BYTES = 128 << 10  # at each end
_CANN_LINES = 200


class BoundedOutput:
    """Keeps the start and the end, so that a flood fills neither memory nor disk."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - KEPT_BYTES)
        del self._tail[:excess]
        self._dropped += excess

    def text(self) -> str:
        gap = f"\n[... {self._dropped} bytes left out ...]\n".encode() if self._dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def inherited_logs(pids: Iterable[int]) -> list[Path]:
    """CANN chooses its log folder as it loads, so a forked rank writes into its server's, under its own process id.

    Source: src/dfx/log/liblog/slog/plog/plog_file_mgr.c in https://github.com/hicann/runtime, v9.1.0.
    """
    return [log for pid in pids for log in Path(os.environ[LOG_VARIABLE]).rglob(f"*-{pid}_*.log")]


def cann_errors(logs: Iterable[Path]) -> str:
    """The first error lines. They start `[ERROR] MODULE(pid,name):time`."""
    lines: list[str] = []
    for log in sorted(logs):
        with log.open(errors="replace") as file:
            errors = (line[:2000].rstrip() for line in file if line.startswith("[ERROR]"))
            lines += [line for _, line in zip(range(_CANN_LINES), errors, strict=False)]
    return "\n".join(sorted(lines, key=lambda line: line.partition("):")[2])[:_CANN_LINES])

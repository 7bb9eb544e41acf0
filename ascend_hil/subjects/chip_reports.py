"""Where verl asks about the chip only to report a figure. Every step does, so no launch could otherwise be reused."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

# The callers, innermost first.
_REPORTS = (
    # Total and free memory, for a line of the log.
    (
        ("utils/profiler/performance.py", "_get_current_mem_info"),
        ("utils/profiler/performance.py", "log_gpu_memory_usage"),
    ),
    # The chip's name, for the metric "mfu", which divides by a measured time and which no check compares.
    (
        ("utils/flops_counter.py", "get_device_flops"),
        ("utils/flops_counter.py", "estimate_flops"),
        ("workers/engine_workers.py", "_postprocess_output"),
    ),
)
# The files in which we read that: verl 0.9.1's. In any other text the same question counts.
_SHA256 = {
    "utils/profiler/performance.py": "4cac930bbbe75df0",
    "utils/flops_counter.py": "8f030ab04ded7919",
    "workers/engine_workers.py": "ff9a0ebd003e52a4",
}


def only_reports(callers: Sequence[Sequence[str]]) -> bool:
    """`callers` has the file and function of each, innermost first."""
    known = tuple((_known_file(file), function) for file, function in callers)
    return any(known[: len(report)] == report for report in _REPORTS)


@functools.cache
def _known_file(path: str) -> str | None:
    name = path.rpartition("/verl/")[2]
    if name in _SHA256 and hashlib.sha256(Path(path).read_bytes()).hexdigest().startswith(_SHA256[name]):
        return name
    return None

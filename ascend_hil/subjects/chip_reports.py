"""Where verl asks about the chip only to report a figure. Every step does, so no launch could otherwise be reused."""

import functools
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.subjects.digests import digest_of, file_hashes

# The callers, innermost first.
_REPORTS = (
    # Total and free memory, for a line of the log.
    ("utils/profiler/performance.py:_get_current_mem_info", "utils/profiler/performance.py:log_gpu_memory_usage"),
    # The chip's name, for the metric "mfu", which divides by a measured time and which no check compares.
    (
        "utils/flops_counter.py:get_device_flops",
        "utils/flops_counter.py:estimate_flops",
        "workers/engine_workers.py:_postprocess_output",
    ),
)
# Of verl 0.9.1, in which we read that. In any other copy the same questions count: one file can change another's table.
_DIGEST = "fe192f5aee4d5bb1"


def only_reports(callers: Sequence[Sequence[str]]) -> bool:
    """`callers` has the file and function of each, innermost first."""
    places = tuple(f"{file.rpartition('/verl/')[2]}:{function}" for file, function in callers)
    is_a_report = any(places[: len(report)] == report for report in _REPORTS)
    return is_a_report and _is_the_known_release(callers[0][0].rpartition("/verl/")[0])


@functools.cache
def _is_the_known_release(path_entry: str) -> bool:
    return digest_of(file_hashes(Path(path_entry, "verl"), {})).startswith(_DIGEST)

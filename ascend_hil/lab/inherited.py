"""What ranks must not take over from the shell that starts a run, and what they get where it says nothing."""

import os
from collections.abc import Mapping

_REMOVED = ("RANK_TABLE_FILE", "PYTHONOPTIMIZE")
_MOST_THREADS = 8
_MOST_DEVICES = 16  # of an A3 node, each of which may have a rank


def job_variables(environment: Mapping[str, str]) -> tuple[str, ...]:
    """The names that describe the user's own job, and would break a launch.

    With RAY_EXPERIMENTAL_NOSET_*, which verl's Ascend guide exports, a verl worker asks Ray for its device, and so
    starts or joins a cluster. With RANK_TABLE_FILE, torch_npu builds its groups from the whole job's table.
    PYTHONOPTIMIZE would remove the asserts of rank programs.
    """
    names = (name for name in environment if name.startswith("RAY_EXPERIMENTAL_NOSET_") or name in _REMOVED)
    return tuple(sorted(names))


def inherited_environment() -> dict[str, str]:
    removed = job_variables(os.environ)
    # Ray and torchrun bound this too. Otherwise every process starts a thread for each of several hundred cores.
    threads = min(max(len(os.sched_getaffinity(0)) // _MOST_DEVICES, 1), _MOST_THREADS)
    return {"OMP_NUM_THREADS": str(threads)} | {name: os.environ[name] for name in os.environ if name not in removed}

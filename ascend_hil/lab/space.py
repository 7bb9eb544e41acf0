"""Whether a lack of space explains a failure. Programs report that in many ways, so the disks are asked instead."""

import shutil
import signal
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB
from ascend_hil.ranks.failures import RankCrashed

SHARED_MEMORY = Path("/dev/shm")
_FULL = MIB
_LARGEST_SEGMENT = 2048 * MIB  # verl's default bucket


def lack_of_space(scratch: Path, failure: BaseException) -> HilError | None:
    # A write to shared memory that has no room ends in SIGBUS, and the segment has been removed since.
    overflowed = isinstance(failure, RankCrashed) and failure.signal == signal.SIGBUS
    for folder, needed, remedy in (
        (
            SHARED_MEMORY,
            _LARGEST_SEGMENT if overflowed else _FULL,
            "Clear it, or give the container a larger --shm-size.",
        ),
        (scratch, _FULL, "Free some space, or point TMPDIR at another disk."),
    ):
        if folder.is_dir() and (disk := shutil.disk_usage(folder)).total and disk.free < needed:
            return HilError(f"{folder} has only {disk.free / MIB:.1f} MiB free", remedy)
    return None

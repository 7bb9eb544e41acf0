"""Where a run's output goes."""

import secrets
import shutil
import time
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB
from ascend_hil.record.store import RECORD_NAME

RUNS = Path("reports/runs")
LATEST = Path("reports/latest")
_LEAST_FREE_BYTES = 16 * MIB
_REMEDY = "Choose another folder with --run-dir=DIR."


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def prepare(folder: Path) -> None:
    """Refuse before the first check what would lose its result."""
    try:
        if (folder / RECORD_NAME).exists():
            raise HilError(f"{folder} already holds a run, which would be overwritten", _REMEDY)
        if other := next((path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()), None):
            cause = f"{folder} holds other files, such as {other.relative_to(folder)}"
            raise HilError(cause, "Give --run-dir a new or empty folder.")
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    except OSError as error:
        raise HilError(f"cannot write the run folder {folder}: {error.strerror}", _REMEDY) from None
    if free < _LEAST_FREE_BYTES:
        raise HilError(f"the disk of the run folder {folder} has only {free / MIB:.1f} MiB free", _REMEDY)


def empty(folder: Path) -> None:
    """For a run that starts again in a folder which `prepare` had found empty."""
    for entry in folder.iterdir():
        (shutil.rmtree if entry.is_dir() else Path.unlink)(entry)


def point_latest_at(folder: Path) -> bool:
    """False where the file system has no links, or something else has that name."""
    link = folder.parent.parent / LATEST.name
    fresh = link.with_name(f".latest-{folder.name}")
    try:
        fresh.symlink_to(Path(RUNS.name) / folder.name)
        fresh.replace(link)  # in one step, for runs that start together
    except OSError:
        fresh.unlink(missing_ok=True)
        return False
    return True

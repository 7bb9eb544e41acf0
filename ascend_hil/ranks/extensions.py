"""Where ranks build torch's C++ extensions, as MindSpeed does on first use.

torch guards a build with a file named `lock`, and waits for it without a limit. A rank that is stopped leaves that
file, so in ~/.cache it would hang every later job of the user's.
"""

from pathlib import Path


def extensions_folder(scratch: Path) -> Path:
    """Keeps what earlier launches built, without their locks.

    Each xdist worker has its own scratch folder and makes one launch at a time, so no living process holds them.
    """
    folder = scratch / "torch_extensions"
    folder.mkdir(exist_ok=True)
    for lock in folder.glob("*/lock"):
        lock.unlink()
    return folder

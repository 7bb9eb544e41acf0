"""Where the project's own files are, in a checkout or a wheel, and where it caches."""

import os
import tempfile
from pathlib import Path

from ascend_hil.errors import HilError

_PACKAGE = Path(__file__).resolve().parent
DATA = _PACKAGE / "data"


def root() -> Path:
    """The folder that holds conftest.py, pytest.ini, suites/, fixtures/, mocks/ and reports/."""
    packaged = _PACKAGE / "_root"
    return packaged if packaged.is_dir() else _PACKAGE.parent


def temporary_dir() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        raise HilError(
            "no temporary folder can be written", "Point TMPDIR at a writable folder with free space."
        ) from None


def cache_dir(name: str) -> Path:
    """A folder for what is slow to make and keyed by content. Deleting it is always safe."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("ASCEND_HIL_CACHE") or home / "ascend-hil") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return _private_temporary(name)
    return folder if os.access(folder, os.W_OK) else _private_temporary(name)


def _private_temporary(name: str) -> Path:
    """For containers with a read-only home. Cached files get loaded, so another user's folder will not do."""
    base = temporary_dir() / f"ascend-hil-cache-{os.getuid()}"
    base.mkdir(mode=0o700, exist_ok=True)
    if base.lstat().st_uid != os.getuid():
        base = Path(tempfile.mkdtemp(prefix="ascend-hil-cache-"))
    (base / name).mkdir(exist_ok=True)
    return base / name

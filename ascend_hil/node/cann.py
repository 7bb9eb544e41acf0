"""Finding the CANN toolkit and its version."""

import os
import platform
import re
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB, read_bytes

HOME_VARIABLE = "ASCEND_HOME_PATH"
INFO_FILE = "ascend_toolkit_install.info"
DEFAULT_HOMES = (Path("/usr/local/Ascend/ascend-toolkit/latest"), Path("/usr/local/Ascend/cann"))
SET_ENV_REMEDY = (
    "Load CANN with `source /usr/local/Ascend/ascend-toolkit/set_env.sh`, or the set_env.sh of your own installation."
)


def cann_home() -> Path | None:
    """Where set_env.sh says that CANN is, or else a default prefix that exists."""
    if home := os.environ.get(HOME_VARIABLE):
        return Path(home)
    return next((home for home in DEFAULT_HOMES if os.access(home, os.F_OK)), None)


def cann_version() -> str:
    home = cann_home()
    if home is None:
        raise HilError(f"CANN is not in its default place, and {HOME_VARIABLE} is not set", SET_ENV_REMEDY)
    info = home / f"{platform.machine()}-linux" / INFO_FILE
    try:
        text = read_bytes(info, "CANN version file", MIB).decode("utf-8-sig", errors="replace")
    except HilError as error:
        raise HilError(error.cause, SET_ENV_REMEDY) from None
    for line in text.splitlines():
        key, _, value = line.partition("=")
        if key.strip() == "version" and value.strip():
            return value.strip()
    raise HilError(f"{info} has no `version=` line", "Reinstall the CANN toolkit.")


def toolkit_in(report: str) -> tuple[str | None, str | None]:
    """CANN's version and architecture, where a bug report quotes the version file, as vllm-ascend's template does."""
    quoted = report.partition("package_name=Ascend-cann-toolkit")[2][:2000]
    version = re.search(r"\bversion=([0-9]+\.[0-9][\w.-]*)", quoted)
    architecture = re.search(r"\barch=(aarch64|x86_64)", quoted)
    return (version[1] if version else None), (architecture[1] if architecture else None)

"""Finding the CANN toolkit and its version."""

import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB, read_bytes

HOME_VARIABLE = "ASCEND_HOME_PATH"
INFO_FILE = "ascend_toolkit_install.info"
DEFAULT_HOMES = (Path("/usr/local/Ascend/ascend-toolkit/latest"), Path("/usr/local/Ascend/cann"))
SET_ENV_REMEDY = (
    "Load CANN with `source /usr/local/Ascend/ascend-toolkit/set_env.sh`, or the set_env.sh of your own installation."
)
_FIELDS = (
    re.compile(r"\bversion=([0-9]{1,3}\.[0-9][\w.-]{0,40})", re.ASCII),
    re.compile(r"\bpath=(/\S+)"),
)
_VERSION_IN_PATH = re.compile(r"(?:cann[-_/]?|ascend-toolkit/)([0-9]+\.[0-9](?:[a-z0-9.]|-beta)*)", re.IGNORECASE)
_BELOW_THE_PREFIX = re.compile(r"(?:/(?:ascend-toolkit|latest|cann(?:-[^/]*)?|[0-9][^/]*|\w+-linux)){1,4}$")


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


@dataclass(frozen=True)
class QuotedFile:
    """CANN's version file, where a bug report quotes it, as vllm-ascend's template does."""

    version: str
    path: str | None


def quoted_files(report: str) -> Iterator[QuotedFile]:
    for after in report.split("package_name=Ascend-cann-toolkit")[1:]:
        version, path = (field.search(after[:2000]) for field in _FIELDS)
        if version:
            yield QuotedFile(version[1], path[1] if path else None)


def version_in_path(path: str) -> str | None:
    """As in `ascend-toolkit/8.3.RC1` and `cann-9.0.0`. The innermost folder that names one counts."""
    return next(reversed(_VERSION_IN_PATH.findall(path)), None)


def may_be_one_installation(home: str, path: str) -> bool:
    """`latest` and `cann` are links to a release under the same prefix, so they may be any of them."""
    prefixes = {_BELOW_THE_PREFIX.sub("", each.rstrip("/")) for each in (home, path)}
    versions = {version.lower() for each in (home, path) if (version := version_in_path(each))}
    return len(prefixes) == 1 and len(versions) <= 1

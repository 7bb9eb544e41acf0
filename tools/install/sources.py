"""Pinned commits, from a folder of source archives or from their repositories."""

import compileall
import os
import re
import sys
import tarfile
import time
import zlib
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.paths import cache_dir
from ascend_hil.subjects.checkouts import checkout_commit, write_manifest
from ascend_hil.subjects.git import git
from ascend_hil.subjects.packages import MODULES
from ascend_hil.subjects.stacks import Pin
from tools.install.commands import atomic_folder, say

SOURCES_VARIABLE = "ASCEND_HIL_SOURCES"
ANSWER_SECONDS = 10
_FETCH_SECONDS = 600
_RETRY_SECONDS = 3600
_GIT_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
_ARCHIVE_NAME = re.compile(r".*-([0-9a-f]{7,40})(?: ?\(\d+\))?\.(?:tar\.gz|tgz|tar)", re.IGNORECASE)


class Unavailable(Exception):
    """The commit is not available here. The installation goes on without it."""


def source_of(pin: Pin, tools: Path) -> Path:
    """The folder that holds the pinned package, for sys.path."""
    folder = folder_of(pin, tools)
    if not folder.is_dir():
        with atomic_folder(folder) as staging:
            if archive := _archive_of(pin):
                _unpack(archive, pin, staging)
            else:
                _fetch_unless_it_just_failed(pin, staging, folder.with_name(f"{folder.name}.unreachable"))
            package = _path_entry(pin, staging).joinpath(*MODULES[pin.package].split("."))
            if sys.dont_write_bytecode:  # or every process would compile it anew
                compileall.compile_dir(package, quiet=2)
    return _path_entry(pin, folder)


def folder_of(pin: Pin, tools: Path) -> Path:
    return tools / "sources" / f"{pin.package}-{pin.commit}"


def _path_entry(pin: Pin, checkout: Path) -> Path:
    for entry in (checkout / "src", checkout):
        if entry.joinpath(*MODULES[pin.package].split("."), "__init__.py").is_file():
            return entry
    raise HilError(f"the source of {pin.package} {pin} holds no {MODULES[pin.package]}", "Replace or delete it.")


def _archive_of(pin: Pin) -> Path | None:
    """None if the commit should be fetched. If the user names a folder of archives, nothing is fetched."""
    given = os.environ.get(SOURCES_VARIABLE)
    archives = Path(given).expanduser() if given else cache_dir("sources")
    if not archives.is_dir():
        raise HilError(f"{SOURCES_VARIABLE}={archives} is not a folder", "Name a folder of archives, or unset it.")
    for archive in sorted(archives.iterdir()):
        named = _ARCHIVE_NAME.fullmatch(archive.name)
        if named and str(pin.commit).startswith(named[1].lower()) and not archive.name.startswith("."):
            return archive
    if given:
        raise Unavailable(f"{archives} has no {pin.package}-{str(pin.commit)[:9]}.tar.gz")
    return None


def _unpack(archive: Path, pin: Pin, target: Path) -> None:
    unpacked = target.with_name("unpacked")
    if not hasattr(tarfile, "data_filter"):
        raise HilError("this Python cannot unpack archives safely", "Use Python 3.11.4 or later.")
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(unpacked, filter="data")
            stated = tar.pax_headers.get("comment", pin.commit)  # git archive and GitHub write the commit here
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise HilError(f"cannot unpack {archive}: {reason}", "Download it again.") from None
    if stated != pin.commit:
        raise HilError(f"{archive} holds commit {stated}, not {pin.commit}", "Replace it.")
    folders = [entry for entry in unpacked.glob("*") if entry.is_dir() and entry.name != "__MACOSX"]
    if len(folders) != 1:
        raise HilError(f"{archive} does not hold one top folder", "Make it with `git archive --prefix=NAME/`.")
    folders[0].rename(target)
    write_manifest(target, str(pin.commit))


def _fetch_unless_it_just_failed(pin: Pin, target: Path, failure: Path) -> None:
    """Without this memory, every offline `make` would wait for the time-out again."""
    if failure.exists() and time.time() - failure.stat().st_mtime < _RETRY_SECONDS:
        raise Unavailable(f"{failure.read_text()}; to try again within the hour, delete {failure}")
    try:
        _fetch(pin, target)
    except Unavailable as reason:
        failure.write_text(str(reason))
        raise


def _fetch(pin: Pin, target: Path) -> None:
    say(f"Fetching {pin.package} {pin} from {pin.repository}")
    target.mkdir()
    _git(target, ANSWER_SECONDS, "init", "--quiet")
    _git(target, ANSWER_SECONDS, "ls-remote", str(pin.repository), "HEAD")
    _git(target, _FETCH_SECONDS, "fetch", "--quiet", "--depth=1", str(pin.repository), str(pin.commit))
    _git(target, _FETCH_SECONDS, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    if checkout_commit(target) != pin.commit:
        raise Unavailable(f"{pin.repository} gave another commit")


def _git(folder: Path, seconds: float, *arguments: str) -> None:
    try:
        done = git(folder, *arguments, seconds=seconds, variables=_GIT_VARIABLES)
    except HilError as error:
        raise Unavailable(error.cause) from None
    if done.returncode:
        raise Unavailable(os.fsdecode(done.stderr).strip().partition("\n")[0] or f"git {arguments[0]} failed")

"""Pinned commits, from a folder of source archives or from their repositories."""

import compileall
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
import zlib
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.paths import cache_dir
from ascend_hil.subjects.checkouts import checkout_commit, write_manifest
from ascend_hil.subjects.packages import MODULES
from ascend_hil.subjects.stacks import Pin
from tools.install.commands import appearing_whole, say

SOURCES_VARIABLE = "ASCEND_HIL_SOURCES"
ANSWER_SECONDS = 10
_FETCH_SECONDS = 600
_RETRY_SECONDS = 3600
_ARCHIVE_NAME = re.compile(r".*-([0-9a-f]{7,40})(?: ?\(\d+\))?\.(?:tar\.gz|tgz|tar)", re.IGNORECASE)


class Unavailable(Exception):
    """The commit cannot be had here. The installation goes on without it."""


def source_of(pin: Pin, tools: Path) -> Path:
    """The folder that holds the pinned package, for sys.path."""
    folder = folder_of(pin, tools)
    if not folder.is_dir():
        with appearing_whole(folder) as staging:
            if archive := _archive_of(pin):
                _unpack(archive, pin, staging)
            else:
                _fetch_unless_just_refused(pin, staging, folder.with_name(f"{folder.name}.unreachable"))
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
    """None where the repository may be asked. A folder that the user names is the only source."""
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


def _fetch_unless_just_refused(pin: Pin, target: Path, refusal: Path) -> None:
    """Without this memory, every offline `make` would wait for the time-out again."""
    if refusal.exists() and time.time() - refusal.stat().st_mtime < _RETRY_SECONDS:
        raise Unavailable(f"{refusal.read_text()}; to try again within the hour, delete {refusal}")
    try:
        _fetch(pin, target)
    except Unavailable as reason:
        refusal.write_text(str(reason))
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
    # A git hook's variables would aim these commands at the project's own repository.
    inherited = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    try:
        git = subprocess.Popen(
            ["git", *arguments],
            cwd=folder,
            env=inherited | {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
    except FileNotFoundError:
        raise Unavailable("git is not installed") from None
    with git:
        try:
            complaint = git.communicate(timeout=seconds)[1].strip()
        except subprocess.TimeoutExpired:
            raise Unavailable(f"git {arguments[0]} got no answer in {seconds:g} s") from None
        finally:
            if git.poll() is None:
                os.killpg(git.pid, signal.SIGKILL)  # its transport helper too
    if git.returncode:
        raise Unavailable(complaint.partition("\n")[0] or f"git {arguments[0]} failed")

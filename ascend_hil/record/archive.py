"""Reading a packed run: a zip file whose manifest holds the SHA-256 of every other member."""

import contextlib
import hashlib
import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.files import MIB, SET_TMPDIR, read_bytes
from ascend_hil.record.model import Run
from ascend_hil.record.store import MAX_RECORD_BYTES, RECORD_NAME, parse_run
from ascend_hil.validation import from_json

MANIFEST_NAME = "manifest.json"
ARCHIVE_FORMAT = "ascend-hil-archive"
ARCHIVE_VERSION = 1
MAX_FILES = 50_000
MAX_BYTES = 2048 * MIB  # unpacked
_MAX_LISTING_BYTES = 16 * MIB  # the zip's directory, and the manifest
_PACK_AGAIN = "Copy it again, or make a new one with `ascend-hil pack`."
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, struct.error)


@dataclass(frozen=True)
class Manifest:
    format: str
    format_version: int
    files: dict[str, str]


def read_archive(path: Path) -> Run:
    """The record, once every member has matched its digest."""
    with _opened(path) as archive:
        return _verified_run(archive, path)


def unpack_archive(path: Path, folder: Path) -> Run:
    with _opened(path) as archive:
        run = _verified_run(archive, path)
        try:
            archive.extractall(folder)
        except OSError as error:
            raise HilError(f"cannot unpack {path} into {folder}: {error.strerror}", SET_TMPDIR) from None
        return run


def verify_unpacked(folder: Path) -> None:
    """An archive that someone has unzipped is checked against its manifest as well."""
    text = read_bytes(folder / MANIFEST_NAME, "manifest", _MAX_LISTING_BYTES)
    for name, expected in _parse_manifest(text, folder).files.items():
        if not _stays_inside(name) or not (folder / name).is_file():
            raise _altered(folder, f"{name!r} is missing")
        if name.endswith(".html"):  # `ascend-hil report` rewrites the pages, and nothing is decided from them
            continue
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected:
                raise _altered(folder, f"{name!r} does not match its digest")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        _check_directory_size(path)
        with zipfile.ZipFile(path) as archive:
            _check_members(archive.infolist(), path)
            yield archive
    except _UNREADABLE as error:
        raise HilError(f"the archive {path} is damaged or cut off: {error}", _PACK_AGAIN) from None


def _check_directory_size(path: Path) -> None:
    """ZipFile reads the whole directory on opening, which takes minutes for millions of members."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 66_000, 0))
        _, found, end_record = file.read().rpartition(b"PK\x05\x06")
    if not found:
        raise zipfile.BadZipFile("its end is missing")
    members, size = struct.unpack_from("<6xHI", end_record)
    if members > MAX_FILES or size > _MAX_LISTING_BYTES:
        raise _too_large(path, f"{MAX_FILES} files")


def _check_members(members: list[zipfile.ZipInfo], path: Path) -> None:
    if len(members) > MAX_FILES:
        raise _too_large(path, f"{MAX_FILES} files")
    if sum(member.file_size for member in members) > MAX_BYTES:
        raise _too_large(path, f"{MAX_BYTES // MIB} MiB when unpacked")
    for member in members:
        if not _stays_inside(member.filename):
            raise HilError(f"the archive {path} holds {member.filename!r}, which leaves its folder", _PACK_AGAIN)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _altered(path, f"{member.filename!r} is compressed by another method")
        limit = {RECORD_NAME: MAX_RECORD_BYTES, MANIFEST_NAME: _MAX_LISTING_BYTES}.get(member.filename, MAX_BYTES)
        if member.file_size > limit:
            raise _too_large(path, f"{limit // MIB} MiB in {member.filename}")


def _stays_inside(name: str) -> bool:
    parts = name.replace("\\", "/").split("/")
    return parts[0] != "" and not parts[0].endswith(":") and ".." not in parts


def _verified_run(archive: zipfile.ZipFile, path: Path) -> Run:
    names = [name for name in archive.namelist() if not name.endswith("/")]
    if MANIFEST_NAME not in names:
        raise HilError(f"the archive {path} has no {MANIFEST_NAME}", "Make archives with `ascend-hil pack`.")
    digests = _parse_manifest(_content(archive, MANIFEST_NAME), path).files
    if len(set(names)) < len(names):
        raise _altered(path, "a name occurs twice")
    if missing := digests.keys() - set(names):
        raise _altered(path, f"{min(missing)!r} is missing")
    if added := set(names) - digests.keys() - {MANIFEST_NAME}:
        raise _altered(path, f"{min(added)!r} is not in the manifest")
    for name, expected in digests.items():
        with archive.open(name) as member:
            if hashlib.file_digest(member, "sha256").hexdigest() != expected:  # type: ignore[call-overload]
                raise _altered(path, f"{name!r} does not match its digest")
    return parse_run(_content(archive, RECORD_NAME), f"{RECORD_NAME} in {path}")


def _content(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:  # read() without a size would inflate past the size that the member declares
        return member.read(archive.getinfo(name).file_size)


def _parse_manifest(text: bytes, path: Path) -> Manifest:
    try:
        data = json.loads(text)
        if data["format"] == ARCHIVE_FORMAT and data["format_version"] > ARCHIVE_VERSION:
            raise HilError(f"the archive {path} has the newer format {data['format_version']}", "Upgrade ascend-hil.")
        manifest = from_json(Manifest, data)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _altered(path, "its manifest cannot be read") from None
    if manifest.format != ARCHIVE_FORMAT or RECORD_NAME not in manifest.files:
        raise _altered(path, "its manifest is not that of a run")
    return manifest


def _altered(path: Path, how: str) -> HilError:
    return HilError(f"the archive {path} is damaged or was edited: {how}", _PACK_AGAIN)


def _too_large(path: Path, limit: str) -> HilError:
    return HilError(f"the archive {path} has more than {limit}", "Check that it is the right file.")

"""What an installer's metadata says of a package. It counts only if it describes the copy that gets imported."""

import base64
import contextlib
import csv
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from ascend_hil.subjects.digests import file_hashes, is_content
from ascend_hil.subjects.packages import interpreter_path

_SHA256 = re.compile(r"sha256=([\w-]{43})=?", re.ASCII)


@dataclass(frozen=True)
class Install:
    """A dist-info folder."""

    folder: Path

    @property
    def version(self) -> str | None:
        found = re.search(r"^Version: *(\S+)", self._read("METADATA"), re.MULTILINE)
        return found[1] if found else None

    @property
    def commit(self) -> str | None:
        """pip and uv record it for `git+URL@rev`."""
        return self._origin().get("vcs_info", {}).get("commit_id")

    def owns(self, package: Path) -> bool:
        return f"\n{self._prefix(package)}__init__.py," in f"\n{self._read('RECORD')}"

    def is_editable_install_of(self, root: Path) -> bool:
        origin = self._origin()
        source = Path(unquote(urlparse(origin.get("url", "")).path))
        return bool(origin.get("dir_info", {}).get("editable")) and source.resolve() == root

    def recorded(self, package: Path) -> dict[str, str]:
        """The SHA-256 of each file as it was installed, by its path in the package."""
        return {name: digest for name, digest, _ in self._rows(package)}

    def present(self, package: Path, read_up_to: int) -> dict[str, str]:
        """The same for the files that are there now.

        One of more than `read_up_to` bytes is read only if its size or its date shows that it may have changed.
        """
        installed = (self.folder / "RECORD").stat().st_mtime_ns
        trusted = {}
        for name, digest, size in self._rows(package):
            with contextlib.suppress(OSError):
                status = os.stat(f"{package}/{name}")  # noqa: PTH116
                if status.st_size > read_up_to and str(status.st_size) == size and status.st_mtime_ns <= installed:
                    trusted[name] = digest
        return file_hashes(package, trusted)

    def _rows(self, package: Path) -> Iterator[tuple[str, str, str]]:
        prefix = self._prefix(package)
        for name, digest, size in (row for row in csv.reader(self._read("RECORD").splitlines()) if len(row) == 3):
            if name.startswith(prefix) and is_content(name):
                found = _SHA256.fullmatch(digest)  # some tools write hexadecimal, against the standard
                hexadecimal = base64.urlsafe_b64decode(f"{found[1]}=").hex() if found else digest.partition("=")[2]
                yield name.removeprefix(prefix), hexadecimal, size

    def _prefix(self, package: Path) -> str:
        return f"{package.relative_to(self.folder.parent).as_posix()}/"

    def _origin(self) -> dict:
        try:
            origin = json.loads(self._read("direct_url.json"))
        except ValueError:
            return {}
        return origin if isinstance(origin, dict) else {}

    def _read(self, name: str) -> str:
        try:
            return (self.folder / name).read_text(errors="replace")
        except OSError:
            return ""


def installs_owning(name: str, package: Path, path_entry: Path) -> list[Install]:
    """Several, where one wheel was unpacked over another."""
    return [install for install in _installs(name, path_entry) if install.owns(package)]


def editable_install(name: str, root: Path) -> Install | None:
    installs = (install for entry in interpreter_path() for install in _installs(name, Path(entry)))
    return next((install for install in installs if install.is_editable_install_of(root)), None)


def _installs(name: str, path_entry: Path) -> Iterator[Install]:
    # By prefix, because some are published in variants, as in mooncake-transfer-engine-npu.
    for folder in sorted(path_entry.glob("*.dist-info")):
        if folder.name.lower().replace("_", "-").startswith(f"{name}-"):
            yield Install(folder)

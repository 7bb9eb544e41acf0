"""What an installer's metadata says of a package. It counts only if it describes the copy that gets imported."""

import base64
import csv
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from ascend_hil.subjects.digests import SOURCE_SUFFIXES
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

    def hashes(self, package: Path) -> dict[str, str]:
        """The SHA-256 of each source file as it was installed, by its path in the package."""
        prefix = self._prefix(package)
        rows = (row for row in csv.reader(self._read("RECORD").splitlines()) if len(row) > 1)
        return {
            name.removeprefix(prefix): base64.urlsafe_b64decode(f"{found[1]}=").hex()
            for name, recorded, *_ in rows
            if name.startswith(prefix) and name.endswith(SOURCE_SUFFIXES) and (found := _SHA256.fullmatch(recorded))
        }

    def was_edited(self, package: Path) -> bool:
        prefix = self._prefix(package)
        rows = (row for row in csv.reader(self._read("RECORD").splitlines()) if len(row) > 1 and "=" in row[1])
        sources = (row for row in rows if row[0].startswith(prefix) and row[0].endswith(SOURCE_SUFFIXES))
        return any(_differs(self.folder.parent / name, digest) for name, digest, *_ in sources)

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


def _differs(file: Path, recorded: str) -> bool:
    algorithm, _, expected = recorded.partition("=")
    try:
        digest = hashlib.new(algorithm, file.read_bytes()).digest()
    except (OSError, ValueError):
        return True
    return expected.rstrip("=") not in (base64.urlsafe_b64encode(digest).decode().rstrip("="), digest.hex())

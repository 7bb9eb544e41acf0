"""The version and commit of the copy of each subject that `import` would load, found without importing it.

An installer's metadata counts only if it describes that very copy.
"""

import base64
import contextlib
import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlparse

from ascend_hil.record.model import Subject
from ascend_hil.subjects.checkouts import checkout_commit, checkout_is_dirty
from ascend_hil.subjects.digests import digest_of, file_hashes, file_text, is_content
from ascend_hil.subjects.packages import MODULES, interpreter_path, locate
from ascend_hil.subjects.stacks import pin_replaced_by

# An edit makes these dirty. In the others, which vendors' images patch, it changes only the digest.
_PINNED = ("verl", "transformers", "megatron-core", "megatron-bridge", "mindspeed", "slime", "vllm", "vllm-ascend")
_ALWAYS_READ = 1 << 20  # bytes, in a pinned package. Reading every library would cost each run seconds

_SHA256 = re.compile(r"sha256=([\w-]{43})=?", re.ASCII)


def describe_subjects(search_path: Sequence[str]) -> tuple[Subject, ...]:
    described = (describe(name, search_path) for name in MODULES)
    return tuple(subject for subject in described if subject)


def describe(name: str, search_path: Sequence[str]) -> Subject | None:
    package = locate(MODULES[name], search_path)
    if package is None:
        return None
    path_entry = package.parents[MODULES[name].count(".")]
    subject = _from_install(name, package, path_entry) or _from_source(name, package, path_entry)
    return replace(subject, stand_in_for=pin_replaced_by(name, subject.version))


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
        return file_text(self.folder / name)


def _from_install(name: str, package: Path, path_entry: Path) -> Subject | None:
    # There are several where one wheel was unpacked over another.
    installs = [install for install in _installs(name, path_entry) if install.owns(package)]
    if not installs:
        return None
    last = installs[-1]
    if name not in _PINNED:
        return Subject(name, last.version, str(package), last.commit, digest=digest_of(last.present(package, 0)))
    for install in installs:
        present = install.present(package, _ALWAYS_READ)
        if present == install.recorded(package):
            digest = None if install.commit else digest_of(present)
            return Subject(name, install.version, str(package), install.commit, dirty=False, digest=digest)
    # The files may be another release's, copied over this one.
    version = _declared_version(package) or last.version
    return Subject(name, version, str(package), last.commit, dirty=True, digest=digest_of(present))


def _from_source(name: str, package: Path, path_entry: Path) -> Subject:
    root = path_entry.parent if path_entry.name in ("src", "python") else path_entry
    version = _declared_version(package) or _project_version(name, root)
    commit = checkout_commit(root)
    dirty = checkout_is_dirty(root, package) if commit else None
    digest = None if dirty is False else digest_of(file_hashes(package, {}))
    return Subject(name, version, str(package), commit, dirty, digest=digest)


def _declared_version(package: Path) -> str | None:
    """What the package would report as its own version."""
    if version := file_text(package / "version" / "version").strip():  # verl
        return version
    info = file_text(package / "package_info.py")  # Megatron
    if numbers := re.findall(r"^(?:MAJOR|MINOR|PATCH) *= *(\d+)", info, re.MULTILINE):
        return ".".join(numbers) + (_assigned("PRE_RELEASE", info) or "")
    texts = (file_text(package / file) for file in ("__init__.py", "version.py", "_version.py"))
    assigned = filter(None, (_assigned("__version__", text) for text in texts))
    return next((each for each in assigned if re.match(r"v?\d", each)), None)  # vLLM assigns "dev" as a fallback


def _project_version(name: str, root: Path) -> str | None:
    for text in (file_text(root / "pyproject.toml"), file_text(root / "setup.py")):
        project = _assigned("(?:name|__package_name__)", text) or ""  # the second spellings are MindSpeed's
        if project.lower().replace("_", "-") == name and (version := _assigned("(?:version|__version__)", text)):
            return version
    installs = (install for entry in interpreter_path() for install in _installs(name, Path(entry)))
    return next((install.version for install in installs if install.is_editable_install_of(root)), None)


def _assigned(variable: str, source: str) -> str | None:
    found = re.search(rf"""^\s*{variable}(?: *: *str)? *= *["']([^"'\n]*)["']""", source, re.MULTILINE)
    return found[1] if found else None


def _installs(name: str, path_entry: Path) -> Iterator[Install]:
    # By prefix, because some are published in variants, as in mooncake-transfer-engine-npu.
    for folder in sorted(path_entry.glob("*.dist-info")):
        if folder.name.lower().replace("_", "-").startswith(f"{name}-"):
            yield Install(folder)

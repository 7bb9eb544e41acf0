"""A digest of all that decides what each file of checks runs, so that an edited check makes the map stale."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from ascend_hil.paths import DATA, root
from ascend_hil.ranks.blame import SHARED_BY_CHECKS
from ascend_hil.subjects.digests import digest_of, file_hash, file_hashes

# Imported, or named as a module of rank programs.
_PACKAGE = re.compile(rf"\b(?:suites\.\w+|{'|'.join(map(re.escape, SHARED_BY_CHECKS))})\b".encode())


@functools.cache
def digests_of_test_files() -> dict[str, str]:
    """By path. Each covers the file, the fixtures, the adapters, and the helpers of each folder that it leads to."""
    shared = {"fixtures": root() / "fixtures", "adapters": DATA.parent / "subjects" / "verl_adapter"}
    common = {name: digest_of(file_hashes(folder, {})) for name, folder in shared.items()}
    digests = {}
    for file in sorted(root().glob("suites/*/test_*.py")):
        folders, waiting = set(), {f"suites.{file.parent.name}", *_packages_in(file)}
        while waiting:
            folders.add(folder := waiting.pop())
            waiting |= _helpers(folder)[1] - folders
        hashes = common | {folder: _helpers(folder)[0] for folder in folders} | {file.name: file_hash(file)}
        digests[file.relative_to(root()).as_posix()] = digest_of(hashes)[:12]
    return digests


def edited_test_files(traced: Mapping[str, str]) -> frozenset[str]:
    return frozenset(file for file, digest in digests_of_test_files().items() if traced.get(file) != digest)


@functools.cache
def _helpers(name: str) -> tuple[str, set[str]]:
    """The digest of a folder's files other than checks, and the folders that they name."""
    top, name = name.split(".")
    folder = (root() / "suites" if top == "suites" else DATA.parent) / name
    hashes = {file: digest for file, digest in file_hashes(folder, {}).items() if not file.startswith("test_")}
    return digest_of(hashes), {package for file in hashes for package in _packages_in(folder / file)}


def _packages_in(file: Path) -> set[str]:
    return {name.decode() for name in _PACKAGE.findall(file.read_bytes())}

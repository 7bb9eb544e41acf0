"""One hash of a package's sources, which tells apart copies that no commit describes."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

SOURCE_SUFFIXES = (".py", ".yaml")  # verl keeps its defaults in YAML


def file_hashes(package: Path, known: Mapping[str, str]) -> dict[str, str]:
    """The SHA-256 of each source file, by its path in the package. Those in `known` are not read again."""
    hashes = {}
    for folder, _, files in os.walk(package, followlinks=True):
        within = Path(folder).relative_to(package)
        for name in (str(within / file) for file in files if file.endswith(SOURCE_SUFFIXES)):
            hashes[name] = known.get(name) or _hash(package / name)
    return hashes


def digest_of(hashes: Mapping[str, str]) -> str:
    """The same for the same sources, wherever and however they are installed."""
    return hashlib.sha256(repr(sorted(hashes.items())).encode()).hexdigest()


def _hash(file: Path) -> str:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:  # a dangling link
        return ""

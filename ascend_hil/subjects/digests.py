"""One hash of a package's files, which tells apart copies that no commit describes."""

import functools
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ascend_hil.paths import DATA, root


def files_in(folder: Path) -> Iterator[str]:
    """The path in the folder of every file, whatever its type, except bytecode and hidden files."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = filter(is_content, folders)
        within = f"{parent}/".removeprefix(f"{folder}/")  # pathlib would be most of the cost
        yield from (within + file for file in files if is_content(file))


def is_content(path: str) -> bool:
    """Python, editors and file browsers leave the others behind."""
    return "/." not in f"/{path}" and "__pycache__" not in path


def file_hashes(package: Path, known: Mapping[str, str]) -> dict[str, str]:
    """The SHA-256 of each file, by its path in the package. Those in `known` are not read again."""
    return {name: known.get(name) or file_hash(f"{package}/{name}") for name in files_in(package)}


def digest_of(hashes: Mapping[str, str]) -> str:
    """The same for the same files, wherever and however they are installed."""
    return hashlib.sha256(repr(sorted(hashes.items())).encode()).hexdigest()


@functools.cache
def suite_digest() -> str:
    """Of all of ours that can decide a check's result. A checkout and a wheel of the same code agree."""
    library = DATA.parent
    hashes = {name: file_hash(library / name) for name in files_in(library) if not name.startswith("_root/")}
    for folder in ("fixtures", "mocks", "suites"):
        hashes |= {f"{folder}/{name}": digest for name, digest in file_hashes(root() / folder, {}).items()}
    return digest_of(hashes)


def file_hash(file: Path | str) -> str:
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            return hashlib.sha256(stream.read()).hexdigest()
    except OSError:  # a deleted file, or a dangling link
        return ""


def file_text(file: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""

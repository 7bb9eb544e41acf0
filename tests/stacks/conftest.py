import base64
import hashlib
import subprocess
from pathlib import Path

import pytest


def _write(root: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.fixture
def write():
    return _write


@pytest.fixture
def unpack():
    """Lay out a package as pip or unzip would, with a RECORD of its files."""

    def unpacked(root, name, version, files):
        digests = {file: hashlib.sha256(text.encode()).digest() for file, text in files.items()}
        encoded = {file: base64.urlsafe_b64encode(digest).decode().rstrip("=") for file, digest in digests.items()}
        rows = (f"{file},sha256={encoded[file]},{len(text)}\n" for file, text in files.items())
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        metadata = {f"{info}/RECORD": "".join(rows), f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n"}
        return _write(root, files | metadata)

    return unpacked


@pytest.fixture
def git():
    def run(folder, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    return run


@pytest.fixture
def commit(git):
    """Commit these files to the repository at `root`, which is made if need be, and return the hash."""

    def committed(root, files):
        git(_write(root, files), "init", "--quiet")
        git(root, "add", ".")
        git(root, "commit", "--quiet", "--message=test")
        return git(root, "rev-parse", "HEAD")

    return committed

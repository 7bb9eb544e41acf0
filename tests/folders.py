"""Folders of made-up files: plain ones, git repositories and installed packages."""

import base64
import hashlib
import subprocess

_GIT = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
STRAY_PLUGIN = {
    "stray-1.dist-info/METADATA": "Name: stray\nVersion: 1\n",
    "stray-1.dist-info/entry_points.txt": "[pytest11]\nstray = stray\n",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *arguments):
    return subprocess.check_output([*_GIT, "-C", folder, *arguments], text=True).strip()


def commit(folder, files, title="change"):
    """The repository is made if need be."""
    if not (write(folder, files) / ".git").exists():
        git(folder, "init", "-q", "--template=")
    git(folder, "add", ".")
    git(folder, "-c", "maintenance.auto=false", "commit", "-q", "--allow-empty", "-m", title)
    return git(folder, "rev-parse", "HEAD")


def unpack(folder, name, version, files):
    """Lay out a package as pip or unzip would, with a RECORD of its files."""
    digests = {file: hashlib.sha256(text.encode()).digest() for file, text in files.items()}
    encoded = {file: base64.urlsafe_b64encode(digest).decode().rstrip("=") for file, digest in digests.items()}
    rows = (f"{file},sha256={encoded[file]},{len(text)}\n" for file, text in files.items())
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = {f"{info}/RECORD": "".join(rows), f"{info}/METADATA": f"Name: {name}\nVersion: {version}\n"}
    return write(folder, files | metadata)

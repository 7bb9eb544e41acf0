"""Small git histories."""

import subprocess


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def commit(folder, files, title="change"):
    write(folder, files)
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-q", "--allow-empty", "-m", title]):
        git(folder, *arguments)
    return git(folder, "rev-parse", "HEAD")


def contents(folder):
    """With git's own files."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

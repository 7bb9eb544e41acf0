"""The commit of a git checkout or an unpacked source archive, and whether it was edited since."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

# Written beside an unpacked archive, which has no .git: its commit and a digest of each source file.
MANIFEST = ".ascend-hil-source.json"
_SOURCE_SUFFIXES = (".py", ".toml")
_COMMIT = re.compile("[0-9a-f]{40}")
_GIT_SECONDS = 10


def checkout_commit(folder: Path) -> str | None:
    """Only of a checkout's own root: a venv inside another repository must not borrow that one's commit."""
    if (folder / ".git").exists():
        return _head_from_files(folder / ".git") or _git(folder, "rev-parse", "HEAD")
    return _manifest(folder).get("commit")


def checkout_is_dirty(root: Path, package: Path) -> bool | None:
    """Whether the package differs from the commit. None where that cannot be established."""
    if (root / ".git").exists():
        status = _git(root, "status", "--porcelain", "--", str(package), ":(exclude)*.pyc", ":(exclude)*__pycache__*")
        return None if status is None else bool(status)
    recorded = _manifest(root).get("files")
    if not isinstance(recorded, dict):
        return None
    within = {name: digest for name, digest in recorded.items() if (root / name).is_relative_to(package)}
    return _digests(root, package) != within


def write_manifest(root: Path, commit: str, *, dirty: bool = False) -> None:
    """`dirty` says that the files already differ from the commit's."""
    (root / MANIFEST).write_text(json.dumps({"commit": commit, "files": {} if dirty else _digests(root, root)}))


def _digests(root: Path, folder: Path) -> dict[str, str]:
    files = (path for path in folder.rglob("*") if path.suffix in _SOURCE_SUFFIXES and path.is_file())
    return {path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def _manifest(root: Path) -> dict:
    try:
        manifest = json.loads(_text(root / MANIFEST))
    except ValueError:
        return {}
    return manifest if isinstance(manifest, dict) and _COMMIT.fullmatch(str(manifest.get("commit"))) else {}


def _head_from_files(git_dir: Path) -> str | None:
    """Needs no git program, and works where git refuses a checkout that another user owns."""
    head = _text(git_dir / "HEAD")
    if head.startswith("ref: "):
        branch = head.removeprefix("ref: ")
        packed = re.search(rf"^(\w+) {re.escape(branch)}$", _text(git_dir / "packed-refs"), re.MULTILINE)
        head = _text(git_dir / branch) or (packed[1] if packed else "")
    return head if _COMMIT.fullmatch(head) else None


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _git(root: Path, *arguments: str) -> str | None:
    # Naming .git keeps git from climbing to an enclosing repository when this one is damaged.
    command = ["git", "--no-optional-locks", "-C", str(root), "--git-dir=.git", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None

"""The commit of a git checkout or an unpacked source archive, and whether it was edited since."""

import json
import re
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.subjects.digests import file_hash, file_hashes, file_text, files_in, is_content
from ascend_hil.subjects.git import git

# Written beside an unpacked archive, which has no .git: its commit and a digest of each file.
MANIFEST = ".ascend-hil-source.json"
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
        paths = (str(package), ":(exclude)*.pyc", ":(exclude)*__pycache__*")
        status = _git(root, "status", "--porcelain", "--untracked-files=normal", "--", *paths)
        return None if status is None else bool(status)
    manifest = _manifest(root)
    if not isinstance(manifest.get("files"), dict):
        return None
    prefix = "" if package == root else f"{package.relative_to(root).as_posix()}/"
    listed = manifest["files"]
    recorded = {name for name in listed if name.startswith(prefix) and is_content(name)}
    if not recorded or any(file_hash(f"{root}/{name}") != listed[name] for name in recorded):
        return True
    # Runs and libraries are added beside the code of a whole archive, and are no edit of it.
    code = {name.partition("/")[0] for name in recorded if name.endswith(".py")}
    present = {prefix + name for name in files_in(package)}
    added = [name for name in present - recorded if name.partition("/")[0] in code]
    if added and not manifest.get("every_file") and not any(name.endswith(".py") for name in added):
        return None  # an earlier release listed only Python and TOML
    return bool(added)


def write_manifest(root: Path, commit: str, *, dirty: bool = False) -> None:
    """`dirty` says that the files already differ from the commit's."""
    files = {} if dirty else file_hashes(root, {})
    (root / MANIFEST).write_text(json.dumps({"commit": commit, "every_file": True, "files": files}))


def _manifest(root: Path) -> dict:
    try:
        manifest = json.loads(file_text(root / MANIFEST))
    except ValueError:
        return {}
    return manifest if isinstance(manifest, dict) and _COMMIT.fullmatch(str(manifest.get("commit"))) else {}


def _head_from_files(git_dir: Path) -> str | None:
    """Needs no git program, and works where git refuses a checkout that another user owns."""
    head = file_text(git_dir / "HEAD").strip()
    if head.startswith("ref: "):
        branch = head.removeprefix("ref: ")
        packed = re.search(rf"^(\w+) {re.escape(branch)}$", file_text(git_dir / "packed-refs"), re.MULTILINE)
        head = file_text(git_dir / branch).strip() or (packed[1] if packed else "")
    return head if _COMMIT.fullmatch(head) else None


def _git(root: Path, *arguments: str) -> str | None:
    # Naming .git keeps git from climbing to an enclosing repository when this one is damaged.
    try:
        done = git(root, "--git-dir=.git", *arguments, seconds=_GIT_SECONDS)
    except HilError:
        return None
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else None

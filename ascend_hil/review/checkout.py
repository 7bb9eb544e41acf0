"""Reads a subject's files from a git checkout, and writes nothing there."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ascend_hil.errors import HilError
from ascend_hil.files import MIB
from ascend_hil.review.change import Files
from ascend_hil.subjects.git import git
from ascend_hil.text import one_line

_MAX_BYTES = 256 * MIB
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf")
# For each subject, the folder that checks read, and the file types that they never read. They do read slime's docs.
_SCOPES = {"verl": ("verl", (*_PICTURES, ".md", ".rst", ".pyc")), "slime": (".", (*_PICTURES, ".pyc"))}
_LINK, _SUBMODULE = "120000", "160000"  # git's modes


@dataclass(frozen=True)
class Checkout:
    subject: str
    folder: Path

    def __post_init__(self) -> None:
        if (done := git(self.folder, "rev-parse", "--verify", "HEAD")).returncode:
            reason = one_line(os.fsdecode(done.stderr).partition("\n")[0])
            raise HilError(
                f"{self.folder} is not a git checkout with a commit ({reason})",
                f"Name a clone of {self.subject}, or test this folder with `ascend-hil run --{self.subject}=PATH`.",
            )

    def commit(self, name: str) -> str:
        found = git(self.folder, "rev-parse", "--verify", "--end-of-options", f"{name.strip()}^{{commit}}")
        if found.returncode:
            raise HilError(
                f"{self.folder} has no commit {one_line(name, 80)!r}",
                "Check the name, or get it with `git fetch origin COMMIT` (`git fetch --unshallow` for history).",
            )
        return found.stdout.decode().strip()

    def describe(self, commit: str) -> str:
        return one_line(self.text("log", "-1", "--no-show-signature", "--abbrev=9", "--format=%h %s", commit), 100)

    def files_at(self, commit: str) -> Files:
        listing = self.text("ls-tree", "-r", "-z", "--long", commit, "--", _SCOPES[self.subject][0])
        entries = (entry.split("\t", 1) for entry in listing.split("\0") if entry.startswith("100"))  # plain files
        blobs = {name: fields.split()[2:] for fields, name in entries if self._matters(name)}
        if not all(size.isdigit() for _, size in blobs.values()):
            raise HilError(f"{self.folder} lacks files of the commit {commit[:9]}", "Get them with `git fetch`.")
        self._refuse_too_much(int(size) for _, size in blobs.values())
        ids = "".join(f"{blob}\n" for blob, _ in blobs.values()).encode()
        stream = io.BytesIO(git(self.folder, "cat-file", "--batch", feed=ids).stdout)
        return {name: stream.read(int(stream.readline().split()[2]) + 1)[:-1] for name in blobs}

    def working_files(self) -> Files:
        """The files of the working tree, including new ones that git does not ignore."""
        listing = self.text("ls-files", "-z", "-co", "--exclude-standard", "--", _SCOPES[self.subject][0])
        paths = {name: self.folder / name for name in listing.split("\0") if self._matters(name)}
        paths = {name: path for name, path in paths.items() if path.is_file() and not path.is_symlink()}
        self._refuse_too_much(path.stat().st_size for path in paths.values())
        return {name: path.read_bytes() for name, path in paths.items()}

    def changed_links(self, commit: str) -> list[str]:
        """The package's symbolic links and submodules that differ from the commit's. The files above lack them."""
        old, new = {}, {}
        for entry in filter(None, self.text("ls-tree", "-r", "-z", commit, "--", self.subject).split("\0")):
            fields, name = entry.split("\t", 1)
            mode, _, target = fields.split()
            if mode in (_LINK, _SUBMODULE):
                old[name] = self.text("cat-file", "blob", target) if mode == _LINK else target
        for name in filter(
            None, self.text("ls-files", "-z", "-co", "--exclude-standard", "--", self.subject).split("\0")
        ):
            if (path := self.folder / name).is_symlink():
                new[name] = str(path.readlink())
            elif path.is_dir():
                new[name] = self.text("ls-files", "--stage", "--", name).partition(" ")[2].partition(" ")[0]
        return sorted(name for name in old | new if old.get(name) != new.get(name) and self._matters(name))

    def text(self, *arguments: str) -> str:
        done = git(self.folder, *arguments)
        if done.returncode:
            raise HilError(f"git cannot read {self.folder}: {one_line(os.fsdecode(done.stderr))}", "Run `git fsck`.")
        return os.fsdecode(done.stdout)

    def _matters(self, name: str) -> bool:
        return not name.lower().endswith(_SCOPES[self.subject][1]) and ".." not in PurePosixPath(name).parts

    def _refuse_too_much(self, sizes: Iterable[int]) -> None:
        if sum(sizes) > _MAX_BYTES:
            raise HilError(
                f"{self.subject}'s files in {self.folder} are more than {_MAX_BYTES // MIB} MiB",
                "Move data and checkpoints out, or add them to .gitignore.",
            )

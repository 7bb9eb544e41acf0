"""A clone of verl, and its commits undone on a copy of the installed release."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError

PACKAGE = "verl"
_CLONE = "Run `git clone https://github.com/verl-project/verl`, and name that folder with VERL_CLONE=."


@dataclass(frozen=True)
class Commit:
    id: str
    title: str
    files: list[str]  # like the diff, only those of the package
    diff: bytes


@dataclass(frozen=True)
class Clone:
    folder: Path

    def __post_init__(self) -> None:
        if not self._git("ls-tree", "HEAD", PACKAGE):
            raise HilError(f"{self.folder} is not a clone of verl", _CLONE)

    def commit(self, name: str) -> Commit:
        found = self._git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").decode().strip()
        if not found or not self._git("rev-parse", "--verify", f"{found}^"):
            raise HilError(
                f"{self.folder} lacks the commit {name} or its parent", "Check the id, or run `git fetch --unshallow`."
            )
        change = (f"{found}^", found, "--", PACKAGE)
        # Plumbing, which the user's settings for `git diff` do not reach.
        files = self._git("diff-tree", "-r", "--name-only", *change).decode().splitlines()
        title = self._git("log", "-1", "--format=%s", found).decode().strip()
        return Commit(found, title, files, self._git("diff-tree", "-r", "--binary", *change))

    def fixes_since(self, day: str) -> list[Commit]:
        """Those whose title says so, as verl's rules for titles require."""
        lines = self._git("log", f"--since={day} 00:00 +0000", "--format=%H %s", "HEAD").decode().splitlines()
        return [self.commit(line.split()[0]) for line in lines if "fix" in line.lower()]

    def _git(self, *arguments: str) -> bytes:
        return subprocess.run(["git", "-C", str(self.folder), *arguments], capture_output=True).stdout


def undo(commit: Commit, copy: Path, *, only_try: bool = False) -> bool:
    """Whether it undoes cleanly in the folder that holds the package. git replaces each file that it changes."""
    command = ["git", "apply", "--reverse", *["--check"] * only_try]
    # Inside some other repository, git would pass over the whole diff and report success.
    alone = os.environ | {"GIT_CEILING_DIRECTORIES": str(copy.resolve().parent)}
    return subprocess.run(command, input=commit.diff, cwd=copy, env=alone, capture_output=True).returncode == 0

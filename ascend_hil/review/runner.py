"""Runs checks on a copy of one version of the subject, as an ordinary simulated run."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.reach.change import Files
from ascend_hil.reach.choice import ONE_GENERATION
from ascend_hil.record.model import Outcome, Run
from ascend_hil.record.store import RECORD_NAME, load_run
from ascend_hil.subjects.checkouts import write_manifest
from ascend_hil.text import one_line

_WORTH_WORKERS = 45.0  # seconds of checks; each worker repeats the imports


@dataclass(frozen=True)
class Version:
    commit: str
    files: Files
    dirty: bool = False  # its files differ from the commit's


class NoImport(HilError):
    """This version of the subject does not import."""


@dataclass(frozen=True)
class Runner:
    subject: str
    scratch: Path
    level: str
    workers: str | None = None

    def copy(self, version: Version) -> Path:
        folder = self.new_folder()
        for name, content in version.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        write_manifest(folder, version.commit, dirty=version.dirty)
        return folder

    def run(self, copy: Path, selection: Sequence[str], seconds: float, folder: Path | None = None) -> Run:
        """`seconds` estimates how long the checks take."""
        folder = folder or self.new_folder()
        workers = self.workers or ("auto" if seconds > _WORTH_WORKERS else "0")
        options = [f"--{self.subject}={copy}", f"--run-dir={folder}", f"--level={self.level}", f"-n{workers}"]
        done = self._ascend_hil("run", "--node=sim", "-p", "no:cacheprovider", *options, *selection)
        run = load_run(folder) if (folder / RECORD_NAME).exists() else None
        outcomes = {check.outcome for check in run.checks} if run else {Outcome.ERROR}
        if Outcome.ERROR in outcomes:
            self.require_import(copy)
        if run is None:
            raise HilError(f"the checks cannot start: {_last_line(done)}", "Mend that first.")
        return run

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="", dir=self.scratch))

    def require_import(self, copy: Path) -> None:
        statement = f"import sys; sys.path.insert(0, sys.argv[1]); import {self.subject}"
        done = self._ascend_hil("sim", ONE_GENERATION, "--", sys.executable, "-P", "-c", statement, str(copy))
        if done.returncode == 1:  # 2 is for a node that cannot be simulated
            raise NoImport(_last_line(done).replace(f"{copy}/", ""), "")

    def _ascend_hil(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        environment = {name: value for name, value in os.environ.items() if name != "PYTEST_ADDOPTS"}
        command = [sys.executable, "-P", "-m", "ascend_hil", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)


def _last_line(done: subprocess.CompletedProcess[str]) -> str:
    return one_line((done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2].removeprefix("ERROR: "))

"""Runs checks on a copy of one version of the subject, as an ordinary simulated run."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.record.model import Check, Outcome, Run
from ascend_hil.record.store import RECORD_NAME, load_run
from ascend_hil.review import import_each
from ascend_hil.review.own_checks import import_check
from ascend_hil.review.reach import recorder
from ascend_hil.review.reach.change import Files
from ascend_hil.review.reach.choice import ONE_GENERATION, Choice
from ascend_hil.review.reach.probe import WORKER_VARIABLE
from ascend_hil.review.reach.selecting import arguments_for
from ascend_hil.review.reach.tracing import Line, Tracer
from ascend_hil.subjects.checkouts import write_manifest
from ascend_hil.text import one_line

_WORTH_WORKERS = 45.0  # seconds of checks; each worker repeats the imports
_NOT_INHERITED = ("PYTEST_ADDOPTS", WORKER_VARIABLE)
_REFUSED = 2  # the exit status for a node that cannot be simulated
_NO_ANSWER = ("Crash", "the process died or hung during the import", None)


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

    def run(
        self, copy: Path, selection: Sequence[str], seconds: float, folder: Path | None = None, **variables: str
    ) -> Run:
        """`seconds` estimates how long the checks take."""
        folder = folder or self.new_folder()
        workers = self.workers or ("auto" if seconds > _WORTH_WORKERS else "0")
        options = [f"--{self.subject}={copy}", f"--run-dir={folder}", f"--level={self.level}", f"-n{workers}"]
        done = self._ascend_hil(["run", "--node=sim", "-p", "no:cacheprovider", *options, *selection], variables)
        if not (folder / RECORD_NAME).exists():
            raise HilError(f"the checks cannot start: {_last_line(done)}", "Fix that first.")
        return load_run(folder)

    def traced(
        self,
        version: Version,
        files: Iterable[str],
        selection: Sequence[str],
        seconds: float,
        folder: Path | None = None,
    ) -> tuple[Run, dict[str, set[Line]]]:
        """With the lines of `files` that each check ran."""
        copy = self.copy(version)
        tracer = Tracer(copy, {*files, f"{self.subject}/__init__.py"} & version.files.keys())
        variables = {recorder.MARKS_VARIABLE: str(tracer.marks)}
        run = self.run(copy, ["-p", recorder.__name__, *selection], seconds, folder, **variables)
        return run, {each.check.id: each.lines for each in recorder.traces_of(run.checks, tracer)}

    def selecting(self, checks: Sequence[Check]) -> list[str]:
        """pytest would refuse the id of a check that this version lacks."""
        files = sorted({check.id.partition("::")[0] for check in checks})
        return [*arguments_for(Choice(only=frozenset(check.id for check in checks)), self.new_folder()), *files]

    def imports(self, copy: Path, modules: Sequence[str]) -> list[Check]:
        """A check for each module. If the package itself does not import, each has its error."""
        written = self.new_folder() / "imports"
        written.touch()
        program = [sys.executable, "-P", "-m", import_each.__name__, str(copy), str(written), self.subject, *modules]
        done = self._ascend_hil(["sim", ONE_GENERATION, "--", *program], {})
        if done.returncode == _REFUSED:
            raise HilError(f"the checks cannot start: {_last_line(done)}", "Fix that first.")
        problems = dict(map(json.loads, written.read_text().replace(f"{copy}/", "").splitlines()))
        otherwise = problems.get(self.subject) or _NO_ANSWER
        return [import_check(module, problems.get(module, otherwise)) for module in modules]

    def require_import(self, copy: Path) -> None:
        [check] = self.imports(copy, [self.subject])
        if check.outcome is not Outcome.PASSED:
            raise NoImport(check.message, "")

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="", dir=self.scratch))

    def _ascend_hil(self, arguments: Sequence[str], variables: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
        environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        return subprocess.run(
            [sys.executable, "-P", "-m", "ascend_hil", *arguments],
            env=environment | dict(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )


def _last_line(done: subprocess.CompletedProcess[str]) -> str:
    return one_line((done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2].removeprefix("ERROR: "))

"""Runs checks on a copy of one version of the subject, as an ordinary simulated run, and caches the results."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import Cause, Excuse, HilError
from ascend_hil.files import write_whole
from ascend_hil.paths import cache_dir
from ascend_hil.record.model import LEVELS, REVIEW, Check, Fault, Outcome, Run, Subject
from ascend_hil.record.store import RECORD_NAME, load_run
from ascend_hil.review import import_each
from ascend_hil.review.change import Files
from ascend_hil.review.choice import DEFAULT_GENERATION, Choice
from ascend_hil.review.outline import module_of
from ascend_hil.review.own_checks import import_check, module_of_check
from ascend_hil.review.plugin import choice_arguments, tracing_arguments
from ascend_hil.review.probe import WORKER_VARIABLE
from ascend_hil.review.tracing import Line, Tracer, traces_of
from ascend_hil.subjects.checkouts import write_manifest
from ascend_hil.subjects.digests import suite_digest
from ascend_hil.text import one_line
from ascend_hil.validation import from_json, to_json

_SECONDS_FOR_WORKERS = 45.0  # a shorter run is faster in one process, since each worker repeats the imports
_LONG_SECONDS = 600.0
_NOT_INHERITED = ("PYTEST_ADDOPTS", WORKER_VARIABLE)
_REFUSED = 2  # the exit status for a node that cannot be simulated
_CACHED = (Outcome.PASSED, Outcome.KNOWN_DEFECT, Outcome.FAILED, Outcome.NOT_APPLICABLE)  # others may not repeat
_NO_ANSWER = ("Crash", "the process died or hung during the import", None)


@dataclass(frozen=True)
class Version:
    commit: str
    files: Files
    dirty: bool = False  # its files differ from the commit's


class SubjectImportError(HilError):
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
        workers = self.workers or ("auto" if seconds > _SECONDS_FOR_WORKERS else "0")
        options = [f"--{self.subject}={copy}", f"--run-dir={folder}", f"--level={self.level}", f"-n{workers}"]
        print(f"Running checks on a copy of {self.subject}. Estimated time: {max(seconds, 10):.0f} s", file=sys.stderr)
        if seconds > _LONG_SECONDS and self.level == LEVELS[-1]:
            print("For a quicker answer from fewer checks, give --level=standard.", file=sys.stderr)
        done = self._ascend_hil(["run", "--node=sim", "-p", "no:cacheprovider", *options, *selection])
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
        run = self.run(copy, [*tracing_arguments(tracer), *selection], seconds, folder)
        return run, {each.check.id: each.lines for each in traces_of(run.checks, tracer)}

    def selecting(self, checks: Sequence[Check]) -> list[str]:
        """By file and not by id, because pytest would refuse the id of a check that this version lacks."""
        files = sorted({check.id.partition("::")[0] for check in checks})
        return [*choice_arguments(Choice(only=frozenset(check.id for check in checks)), self.new_folder()), *files]

    def imports(self, copy: Path, modules: Sequence[str]) -> list[Check]:
        """A check for each module. If the package itself does not import, each has its error."""
        written = self.new_folder() / "imports"
        written.touch()
        program = [sys.executable, "-P", "-m", import_each.__name__, str(copy), str(written), self.subject, *modules]
        done = self._ascend_hil(["sim", DEFAULT_GENERATION, "--", *program])
        if done.returncode == _REFUSED:
            raise HilError(f"the checks cannot start: {_last_line(done)}", "Fix that first.")
        problems = dict(map(json.loads, written.read_text().replace(f"{copy}/", "").splitlines()))
        otherwise = problems.get(self.subject) or _NO_ANSWER
        return [import_check(module, problems.get(module, otherwise)) for module in modules]

    def require_import(self, copy: Path) -> None:
        [check] = self.imports(copy, [self.subject])
        if check.outcome is not Outcome.PASSED:
            raise SubjectImportError(check.message, "")

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="", dir=self.scratch))

    def _ascend_hil(self, arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
        environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        return subprocess.run(
            [sys.executable, "-P", "-m", "ascend_hil", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )


class ResultCache:
    """The results of checks on earlier versions. Many changes start from the same base."""

    def __init__(self, runner: Runner, others: Sequence[Subject]) -> None:
        """`others` are the subjects that stay as they are installed."""
        self._runner = runner
        self._setting = repr((sys.version, others))

    def of(self, version: Version, wanted: Sequence[Check]) -> dict[str, Check]:
        """By id. It runs the checks that it does not know. One that this version lacks is not applicable."""
        known = self.known(version)
        if missing := [check for check in wanted if check.id not in known]:
            copy = self._runner.copy(version)
            known |= self._run(version, copy, missing)
            # A shared launch that fails gives only its first check a result.
            if again := [check for check in missing if _was_left_out(known[check.id], check)]:
                known |= self._run(version, copy, again)
        return known

    def known(self, version: Version) -> dict[str, Check]:
        file = self._file(version)
        checks = [from_json(Check, each) for each in json.loads(file.read_text())] if file.exists() else []
        return {check.id: check for check in checks}

    def keep(self, version: Version, checks: Iterable[Check]) -> None:
        cached = {c.id: c for c in checks if c.outcome in _CACHED and c.fault in (None, Fault.SUBJECT)}
        write_whole(self._file(version), json.dumps(to_json(list((self.known(version) | cached).values()))))

    def _run(self, version: Version, copy: Path, wanted: Sequence[Check]) -> dict[str, Check]:
        modules = [module_of_check(check.id) for check in wanted if check.area == REVIEW]
        present = {module_of(file) for file in version.files if file.endswith(".py")}
        modules = [module for module in modules if module in present]
        checks = self._runner.imports(copy, modules) if modules else []
        if others := [check for check in wanted if check.area != REVIEW]:
            results = self._runner.run(copy, self._runner.selecting(others), sum(c.duration for c in others)).checks
            if any(check.outcome is Outcome.ERROR for check in results):
                self._runner.require_import(copy)
            checks += results
        self.keep(version, checks)
        return {check.id: _absent(check) for check in wanted} | {check.id: check for check in checks}

    def _file(self, version: Version) -> Path:
        key = hashlib.sha256((suite_digest() + self._setting).encode())
        for name in sorted(version.files):
            key.update(hashlib.sha256(repr(name).encode() + version.files[name]).digest())
        return cache_dir("reviews") / f"{key.hexdigest()[:24]}.json"


def _absent(check: Check) -> Check:
    """For a module or a script that a version does not have yet."""
    described = (check.id, check.title, check.promise, check.generation, check.area, check.level)
    return Check(*described, outcome=Outcome.NOT_APPLICABLE, excuse=Excuse(Cause.RELEASE_TOO_OLD))


def _was_left_out(earlier: Check, wanted: Check) -> bool:
    return earlier.outcome is Outcome.NOT_RUN and wanted.outcome is not Outcome.NOT_RUN


def _last_line(done: subprocess.CompletedProcess[str]) -> str:
    return one_line((done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2].removeprefix("ERROR: "))

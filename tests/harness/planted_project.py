"""A copy of the project whose only suite is planted/, with a stub of verl, for tests of the harness itself."""

import compileall
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import warm_pytest

from ascend_hil.paths import root
from ascend_hil.ranks import processes
from ascend_hil.ranks.server import Server
from ascend_hil.record.store import load_run

HERE = Path(__file__).parent
PLANTED = HERE / "planted"
VERL = """__version__ = "1.0"
import os; exec(os.environ.get("PLANTED_ON_IMPORT", ""))
import ascend_hil.lab.lab, ascend_hil.ranks.supervisor  # or each fork would import them
def nothing(): return None
def misspelt(): return undefined
def call(module, name): return getattr(module, name)()
"""
# The last lines of these files, in the copy.
SHORTCUTS = {
    "ascend_hil/subjects/provenance.py": (  # hashing the other packages would take a second
        'describe_subjects = lambda path: tuple(filter(None, (describe(name, path) for name in ("verl", "torch-npu"))))'
    ),
    "ascend_hil/simulation.py": "_runnable = lambda *_: None",  # as would looking for vLLM and MindSpeed
    "ascend_hil/ranks/supervisor.py": "_TERMINATE_SECONDS /= 10",  # a planted hang ignores SIGTERM
    "ascend_hil/lab/launcher.py": "_BYTES_FOR_A_LARGE_LAUNCH <<= 20",  # more than any host has
}
NO_TENSORS = {
    "torch.py": "mocks/site/torch.py",
    "torch_npu.py": "mocks/site/torch_npu/__init__.py",
    "device_trial.py": "ascend_hil/lab/device_trial.py",
}
_SECONDS = 300
_servers = {}


def copy_project(folder, tensors=True):
    """Without `tensors`, no process imports the real torch, which would be four fifths of a run."""
    for name in ("ascend_hil", "fixtures", "mocks"):
        shutil.copytree(root() / name, folder / name)
    shutil.copytree(root() / "reports", folder / "reports", ignore=shutil.ignore_patterns("runs", "latest", "history"))
    (folder / "reports" / "must-pass.toml").write_text("check = []")
    shutil.copy(root() / "pytest.ini", folder)
    (folder / "conftest.py").write_text('pytest_plugins = ["ascend_hil.plugin.hooks", "fixtures.lab"]\n')
    suite = shutil.copytree(PLANTED, folder / "suites" / "runtime")
    shutil.copy(root() / "suites" / "recipe.toml", folder / "suites")
    (suite / "checks.py").rename(suite / "test_planted.py")
    (suite / "known_defects.toml").rename(suite.parent / "known_defects.toml")
    (folder / "subject" / "verl").mkdir(parents=True)
    (folder / "subject" / "verl" / "__init__.py").write_text(VERL)
    for package in (suite, suite.parent):
        (package / "__init__.py").touch()
    for file, line in SHORTCUTS.items():
        (folder / file).write_text(f"{(folder / file).read_text()}{line}\n")
    if not tensors:
        for file, place in NO_TENSORS.items():
            shutil.copy(HERE / "no_tensors" / file, folder / place)
    compileall.compile_dir(folder, quiet=1)
    return folder


@contextlib.contextmanager
def kept_warm(project):
    """Meanwhile, this project's runs are forks of one server. They do not see later edits of ascend_hil/."""
    shutil.copy(warm_pytest.__file__, project)
    environment = _inherited() | {"PYTHONPATH": str(project), "PYTHONUNBUFFERED": "1"}
    with contextlib.closing(Server(environment, Path(tempfile.mkdtemp(dir=project)))) as server:
        _servers[project] = server.derived("warm", "pytest", warm_pytest.warm_up)
        yield project
        del _servers[project]


def _inherited():
    """The copy keeps its bytecode, and is no part of the test run around it."""
    ours = ("PYTHONDONTWRITEBYTECODE", "PYTEST_XDIST_", "PYTEST_CURRENT_TEST")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


class Pytest:
    """One pytest process. With `on`, it finds that simulated node as it would find a real one.

    `before` is a command that starts it, such as `env`. It then runs in a new Python, as a user's does.
    """

    def __init__(self, project, *arguments, on=None, environment=(), before=(), side_by_side=False):
        self.notes = Path(tempfile.mkdtemp(prefix="notes-", dir=project))
        self.folder = self.notes / "run"
        self._scratch = Path(tempfile.mkdtemp(prefix="hil-"))  # short, for the ranks' sockets
        self._output = self.notes / "output"
        self._output.touch()
        folders = [f"--verl={project / 'subject'}", f"--run-dir={self.folder}"]
        workers = ["-n0"] if on and not side_by_side else []  # a later -n overrides it
        arguments = [*folders, "-p", "no:cacheprovider", *workers, *arguments]
        variables = _inherited() | {
            "PLANTED_NOTES": str(self.notes),
            "TMPDIR": str(self._scratch),
            "ASCEND_HIL_LOCKS": str(self.notes),
            **dict(environment),
        }
        if project in _servers and not before:
            self._fork(project, arguments, variables, on)
        else:
            simulation = [sys.executable, "-m", "ascend_hil", "sim", on, "--"] if on else []
            self._spawn(project, [*simulation, *before, sys.executable, "-m", "pytest", *arguments], variables)

    def _fork(self, project, arguments, variables, on):
        parent = _servers[project].fork()
        self.pid = parent.call(warm_pytest.start, arguments, project, variables, self._output, on, seconds=_SECONDS)

        def wait():
            with contextlib.closing(parent):
                return parent.call(warm_pytest.wait, self.pid, seconds=_SECONDS)

        self._wait = wait

    def _spawn(self, project, command, variables):
        with self._output.open("w") as output:
            process = subprocess.Popen(
                command, cwd=project, env=variables, stdout=output, stderr=output, start_new_session=True
            )
        self.pid, self._wait = process.pid, lambda: process.wait(_SECONDS)

    def finish(self):
        try:
            self.status = self._wait()
        except BaseException:
            processes.send([self.pid], signal.SIGKILL)
            raise
        self.output = self._output.read_text()
        with contextlib.suppress(OSError):
            self._scratch.rmdir()  # only if the run left it empty
        return self

    @property
    def run(self):
        return load_run(self.folder)

    def check(self, name):
        [found] = [check for check in self.run.checks if check.id.endswith(name)]
        return found

    def wait_for_a_hanging_rank(self):
        wait_until(lambda: any(note.read_text() for note in self.notes.glob("segment-*")))

    def leftovers(self):
        """Its processes, which all carry its notes folder in their environment, its shared memory and its scratch."""
        left = [
            segment for note in self.notes.glob("segment-*") if (segment := Path("/dev/shm", note.read_text())).exists()
        ]
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"PLANTED_NOTES={self.notes}".encode() in (process / "environ").read_bytes():
                    left.append((process / "cmdline").read_text())
        return left + list(self._scratch.glob("ascend-hil-*"))


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.05)

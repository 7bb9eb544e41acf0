"""A copy of the project whose only suite is planted/, with a stub of verl, for tests of the harness itself."""

import compileall
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ascend_hil.paths import root
from ascend_hil.record.store import load_run

PLANTED = Path(__file__).with_name("planted")
VERL = """__version__ = "1.0"
import os; exec(os.environ.get("PLANTED_ON_IMPORT", ""))
def nothing(): return None
def misspelt(): return undefined
def call(module, name): return getattr(module, name)()
"""


def copy_project(folder):
    for name in ("ascend_hil", "fixtures", "mocks"):
        shutil.copytree(root() / name, folder / name)
    shutil.copytree(root() / "reports", folder / "reports", ignore=shutil.ignore_patterns("runs", "latest", "history"))
    shutil.copy(root() / "pytest.ini", folder)
    (folder / "conftest.py").write_text('pytest_plugins = ["ascend_hil.plugin.hooks", "fixtures.lab"]\n')
    suite = shutil.copytree(PLANTED, folder / "suites" / "runtime")
    (suite / "checks.py").rename(suite / "test_planted.py")
    (suite / "known_defects.toml").rename(suite.parent / "known_defects.toml")
    (folder / "subject" / "verl").mkdir(parents=True)
    (folder / "subject" / "verl" / "__init__.py").write_text(VERL)
    for package in (suite, suite.parent):
        (package / "__init__.py").touch()
    compileall.compile_dir(folder, quiet=1)  # under PYTHONDONTWRITEBYTECODE, each process would do it again
    return folder


class Pytest:
    """One pytest process. With `on`, it finds that simulated node as it would find a real one."""

    def __init__(self, project, *arguments, on=None, environment=(), before=(), side_by_side=False):
        self.notes = Path(tempfile.mkdtemp(prefix="notes-", dir=project))
        self.folder = self.notes / "run"
        self._scratch = Path(tempfile.mkdtemp(prefix="hil-"))  # short, for the ranks' sockets
        self._output = self.notes / "output"
        simulation = [sys.executable, "-m", "ascend_hil", "sim", on, "--"] if on else []
        command = [sys.executable, "-m", "pytest", f"--verl={project / 'subject'}", f"--run-dir={self.folder}"]
        workers = ["-n0"] if on and not side_by_side else []  # a later -n overrides it
        variables = {
            "PLANTED_NOTES": str(self.notes),
            "TMPDIR": str(self._scratch),
            "ASCEND_HIL_LOCKS": str(self.notes),
        }
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [*simulation, *before, *command, "-p", "no:cacheprovider", *workers, *arguments],
                cwd=project,
                env=os.environ | variables | dict(environment),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def finish(self):
        try:
            self.status = self.process.wait(300)
        finally:
            self.process.kill()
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

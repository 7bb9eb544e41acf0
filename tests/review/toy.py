"""A toy package and its checks.

A review really traces, imports and runs the toy. Only pytest and torch are left out.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_hil.errors import Cause, Excuse, absent
from ascend_hil.paths import root
from ascend_hil.ranks.server import Server
from ascend_hil.record.model import Check, Fault, Needs, Outcome, Raise
from ascend_hil.review import import_each
from ascend_hil.review.choice import identity_of
from ascend_hil.review.plugin import EarlyStop
from ascend_hil.review.reach_map import ReachMap
from ascend_hil.review.runner import Runner, Version
from ascend_hil.review.tracing import Traced, save_marks
from tools.reach import with_traces
from tools.sample_runs import simulated_run

FILES = {
    "verl/__init__.py": "",
    "verl/limits.py": "CLIP = 11\nTIMEOUT = 12\n",
    "verl/engine.py": '''"""Engines."""
import pathlib

from verl.limits import CLIP, TIMEOUT

TABLE = {}

def register(function):
    return TABLE.setdefault(function.__name__, function)

@register
def mean():
    return 18

class Config:
    rate = 2
    patience = 3

def step(weights, lora=False):
    engine = []
    engine.extend(weights)  # load
    spare = 0
    if lora:
        engine.append("adapter")
    return min(sum(engine) * Config.rate, CLIP)

def wait(seconds=5):
    return seconds + TIMEOUT + Config.patience + helper()

def helper():
    return 1

def short(): return 1

def crash():
    size = 1
    raise KeyError(size)

def serve():
    return 20

def default():
    return pathlib.Path(__file__).with_name("read.yaml").read_text().split()[-1]
''',
    "verl/main.py": "def main():\n    from verl.v1.loop import run\n    return run()\n",
    "verl/v1/__init__.py": "from .loop import run\n",
    "verl/v1/loop.py": "def run():\n    return 1\n",
    "verl/tool.py": "from verl.limits import TIMEOUT\nfrom verl.v1 import run\n",
    "verl/sglang.py": "import not_installed\nSIZE = 1\n",
    "verl/read.yaml": "# The rate.\nname: a\nrate: 23\n",
    "verl/unread.yaml": "rate: 23\n",
}
CHECKS = {
    "fsdp/step": "from verl.engine import *; assert step([1, 2]) == 6 and helper() == 1",
    "fsdp/config": "from verl.engine import *; assert default() == '23'",
    "fsdp/crash": "from verl.engine import *; crash()",
    "algorithm/mean": "from verl.engine import *; assert TABLE['mean']() == 18",
    "rollout/serve": "from verl.engine import *; assert serve() == 20 and helper() == 1",
    "stack/pin": "",
}
LEVEL_FULL = "rollout/serve"


def encoded(files, subject="verl"):
    return {name.replace("verl", subject): text.replace("verl", subject).encode() for name, text in files.items()}


@dataclass(frozen=True)
class ToyRunner(Runner):
    lacks_vllm: bool = False
    importer: Server | None = None

    def run(self, copy, selection, seconds, folder=None):
        checks = [self._planned(name) for name in CHECKS if self.level == "full" or name != LEVEL_FULL]
        if "-m" in selection and "not cluster" not in (markers := selection[selection.index("-m") + 1]):
            checks = [check for check in checks if check.area in markers]
        for argument in (argument for argument in selection if argument.startswith("--choice=")):
            choice = pickle.loads(Path(argument.removeprefix("--choice=")).read_bytes())
            checks = choice.of(checks)
        stops = [EarlyStop(Path(each.partition("=")[2])) for each in selection if each.startswith("--early-stop=")]
        marks = [Path(each.partition("=")[2]) for each in selection if each.startswith("--marks=")]
        results = []
        for check in checks:
            is_admitted = all(stop.admits(check, choice) for stop in stops)
            results.append(self._result(check, copy, marks) if is_admitted else check)
            for stop in stops:
                stop.note(results[-1])
        return simulated_run([], checks=results, review_of="b" * 40)

    def _planned(self, name):
        area, _, test = name.partition("/")
        needs = Needs(devices=1, optional=(self.subject,))
        return Check(f"suites/{area}/test_{test}.py::test[a5]", name, "", "a5", area, "standard", needs)

    def _result(self, check, copy, marks):
        if check.area == "stack":
            return replace(check, outcome=Outcome.SKIPPED, excuse=Excuse(Cause.STACK_NOT_NAMED))
        if self.lacks_vllm and check.area == "rollout":
            return replace(check, outcome=Outcome.NOT_COVERED, excuse=absent("vllm"), message="vLLM is not installed")
        command = [sys.executable, "-B", "-c", CHECKS[check.title].replace("verl", self.subject)]
        done = subprocess.run(command, cwd=copy, capture_output=True, text=True)
        for file in marks:
            save_marks(file, check.id, [])
        if done.returncode == 0:
            return replace(check, outcome=Outcome.PASSED)
        message = done.stderr.splitlines()[-1]
        raised = Raise(message.partition(":")[0], "")
        return replace(check, outcome=Outcome.FAILED, fault=Fault.SUBJECT, message=message, raised=raised)

    def _ascend_hil(self, arguments):
        """The toy needs no simulated node, and a new Python would be half of its review."""
        with contextlib.closing(self.importer.fork()) as child:
            child.call(import_each.main, *arguments[arguments.index(import_each.__name__) + 1 :], seconds=60)
        return subprocess.CompletedProcess(arguments, 0)


def importer(folder):
    return contextlib.closing(Server(os.environ | {"PYTHONPATH": str(root())}, folder, [import_each.__name__]))


def edited(old, new, files=FILES):
    [name] = [name for name, text in files.items() if old in text]
    return files | {name: files[name].replace(old, new, 1)}


def traced_map(folder):
    files = encoded(FILES)
    run, lines = ToyRunner("verl", folder, "full").traced(Version("0" * 40, files), files, [], 0)
    traces = [Traced(check, lines[check.id]) for check in run.checks if check.id in lines]
    return with_traces(ReachMap(identity_of(files, [])), traces, files)


def contents(folder):
    """With git's own files."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

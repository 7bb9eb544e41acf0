"""Runs on the head of tools.two_nodes: a whole run, a run during which the worker is killed, and a run after."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ascend_hil.record.store import load_run
from tools.two_nodes import ADDRESS

out = Path(sys.argv[1])


def start(name, *arguments):
    command = [sys.executable, "-m", "pytest", "-m", "cluster", "--ray", ADDRESS, f"--run-dir={out / name}"]
    return subprocess.Popen([*command, "-p", "no:cacheprovider", "--deadline-scale=3", *arguments])


def check_has_started(folder):
    return (folder / "run.json").exists() and any(check.started for check in load_run(folder).checks)


start("whole").wait()
during = start("during", "-k", "every_link")
while during.poll() is None and not check_has_started(out / "during"):
    time.sleep(0.05)
os.killpg(int(os.environ["RAY_WORKER_GROUP"]), signal.SIGKILL)
during.wait()
start("after", "--level=quick").wait()

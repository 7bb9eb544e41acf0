"""Rank programs that learn about their node."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import torch
import verl
from torch_npu import _runtime


def nothing(rank):
    return "the same"


def name(rank):
    return torch.npu.get_device_name()


def gelu(rank):
    return _runtime.node().traits.exact_gelu


def memory(rank):
    return _runtime.memory(0).total


def smi(rank):
    return subprocess.check_output(["npu-smi", "info"], text=True)


def cann(rank):
    return subprocess.check_output("grep -rh ^version $ASCEND_HOME_PATH", shell=True, text=True)


def description(rank):
    return Path(os.environ["ASCEND_HIL_SIM_NODE"]).read_text()


def in_a_child(rank):
    return subprocess.check_output([sys.executable, "-c", "import torch; print(torch.npu.get_device_name())"])


def crash(rank):
    os.kill(os.getpid(), signal.SIGSEGV)


def mistake(rank):
    raise ValueError("on every chip")


def from_verl(rank):
    return vars(verl).get("LEARNT", str)()


def process(rank):
    return os.getpid()


def write(rank, file):
    file.touch()


def save(rank, folder, way):
    (folder / "step").mkdir()
    (folder / "step" / "saved").write_text(str(globals()[way](rank)))
    (folder / "step" / "saved").chmod(0o600)


def load(rank, folder):
    saved = (folder / "step" / "saved").read_text()
    (folder / "step" / "saved").rename(folder / "loaded")
    return saved

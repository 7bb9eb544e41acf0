"""What the machine must have, named all at once and before anything is downloaded."""

import ctypes.util
import importlib.util
import os
import shlex
import shutil
import sys

from ascend_hil.errors import HilError
from tools.install.commands import say


def require_prerequisites() -> None:
    if sys.platform != "linux":
        raise HilError(f"the simulated device needs Linux, and this is {sys.platform}", "Use a Linux container.")
    if missing := missing_prerequisites():
        remedy = f"On Debian or Ubuntu: apt-get install {' '.join(missing.values())}"
        raise HilError(f"this machine lacks {' and '.join(missing)}", remedy)
    if not ctypes.util.find_library("ibverbs"):
        say("Mooncake will not be covered without libibverbs. On Debian or Ubuntu: apt-get install libibverbs1")


def missing_prerequisites() -> dict[str, str]:
    """Each with the Debian package that supplies it."""
    missing = {}
    if not importlib.util.find_spec("ensurepip"):
        missing["Python's ensurepip module"] = "python3-venv"
    compiler = (shlex.split(os.environ.get("CXX", "")) or ["c++"])[0]
    if not shutil.which(compiler):
        missing[f"a C++ compiler ({compiler}), which builds the simulated device"] = "g++"
    return missing

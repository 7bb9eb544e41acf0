"""Calls a function in a new process, since a rank's device is already initialised."""

import importlib
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

from ascend_hil.checks import HilError
from ascend_hil.paths import root


def in_fresh_process(folder: Path, module: str, function: str, *args: Any) -> Any:
    """The process gets the rank's mask, log and deadline, and is stopped with it."""
    file = folder / "fresh-process"
    file.write_bytes(pickle.dumps((module, function, args)))
    # The root goes last, so that it cannot shadow a subject.
    code = f"import sys; sys.path.append({str(root())!r}); from {__name__} import answer; answer(sys.argv.pop())"
    subprocess.run([sys.executable, "-P", "-c", code, file], check=True)
    value = pickle.loads(file.read_bytes())
    if isinstance(value, HilError):
        raise value
    return value


def answer(file: str) -> None:
    module, function, args = pickle.loads(Path(file).read_bytes())
    try:
        value = getattr(importlib.import_module(module), function)(*args)
    except HilError as error:
        value = error
    Path(file).write_bytes(pickle.dumps(value))
